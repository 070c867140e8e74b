import type { TLSSocket } from 'node:tls';
import type { Identity } from '../identity/identity.js';
import { isStillTrusted, type VerifiedSvid } from '../identity/svid.js';

const MAX_TIMER_MS = 2 ** 31 - 1;
const MAX_NOTICE_MS = 300_000;
const MIN_NOTICE_MS = 250;

export interface Supervised {
  /** The connection should be replaced, without failing a call. May be called more than once. */
  retire(): void;
  /** It must end now. */
  disconnect(cause: string): void;
}

/** TLS checks a peer once. This holds an open connection, in either direction, to expiry and to changes of trust. */
export function supervise(socket: TLSSocket, peer: VerifiedSvid, identity: Identity, connection: Supervised): void {
  const after = (ms: number, action: () => void) => setTimeout(action, Math.min(ms, MAX_TIMER_MS)).unref();
  let expiry: NodeJS.Timeout;
  const awaitExpiry = () => {
    const left = peer.expiresAt - Date.now();
    if (left > 0) expiry = after(left, awaitExpiry);
    else connection.disconnect(`the SVID of ${peer.id} has expired`);
  };
  // A stock peer shows its renewed SVID only in a new handshake, so ask for one in good time.
  const lifetime = peer.expiresAt - Date.now();
  const notice = Math.min(lifetime / 4, MAX_NOTICE_MS);
  const warning = notice < MIN_NOTICE_MS ? undefined : after(lifetime - notice, () => connection.retire());

  const recheck = () => {
    const { credentials } = identity;
    if (!credentials) connection.disconnect(`the identity ${identity.id} is withdrawn`);
    else if (!isStillTrusted(peer, credentials.material.bundles))
      connection.disconnect(`${peer.id} is no longer trusted`);
    else if (!credentials.isShownOn(socket)) connection.retire();
  };
  const unsubscribe = identity.subscribe(recheck);
  socket.once('close', () => {
    unsubscribe();
    clearTimeout(expiry);
    clearTimeout(warning);
  });
  awaitExpiry();
  // The credentials may have changed during the handshake.
  recheck();
}
