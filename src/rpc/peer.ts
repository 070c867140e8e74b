import type { VerifiedSvid } from '../identity/svid.js';
import type { Budget } from './budget.js';

/** The other end of one connection. */
export class Peer {
  calls = 0;
  unsentReplies = 0;
  #inTransit = 0;
  #waitedSinceLastCheck = false;

  constructor(
    readonly svid: VerifiedSvid,
    private readonly bytes: Budget,
    readonly disconnect: (cause: string) => void,
  ) {}

  /** Counts bytes that only the peer can free, by finishing a request or reading a reply. Negative ones give back. */
  hold(bytes: number): void {
    this.#inTransit += bytes;
    this.bytes.add(this.svid.id, bytes);
    if (bytes < 0) this.#waitedSinceLastCheck = false;
  }

  /** Cuts the connection if it held bytes at the previous check and has freed none since. */
  checkProgress(): void {
    if (this.#waitedSinceLastCheck) this.disconnect('it has stopped sending its requests or reading its replies');
    this.#waitedSinceLastCheck = this.#inTransit > 0;
  }
}
