import { messageOf } from '../../../core/errors.js';
import { repeat, type Stoppable } from '../../../core/periodic.js';
import type { Secret } from '../../../core/secret.js';
import type { WarningLog } from '../manager.js';
import { Backoff } from './backoff.js';
import type { Lease, VaultLogin } from './login.js';

const TICK_MS = 500;
const LONGEST_BACKOFF_MS = 30_000;
/** A token file is read again this often, so that a new token is taken up before the old one is refused. */
const REREAD_MS = 60_000;

interface Held extends Lease {
  readonly refreshAt: number;
  readonly expiresAt: number;
}

/** Keeps one Vault token alive, also while no secret is read. Concurrent callers share one login. */
export class VaultSession implements Stoppable {
  readonly #backoff = new Backoff(LONGEST_BACKOFF_MS);
  readonly #upkeep: Stoppable;
  #held: Held | undefined;
  #refreshing: Promise<Secret> | undefined;

  constructor(
    private readonly login: VaultLogin,
    private readonly fromFile: boolean,
    log: WarningLog,
  ) {
    let reported: string | undefined;
    const keepFresh = async () => {
      if (!this.#held || performance.now() >= this.#held.refreshAt) await this.#refresh();
      reported = undefined;
    };
    this.#upkeep = repeat(TICK_MS, keepFresh, (error) => {
      if (reported !== messageOf(error)) log.warn({ cause: messageOf(error) }, 'cannot get or renew a Vault token');
      reported = messageOf(error);
    });
  }

  async token(): Promise<Secret> {
    return this.#held && performance.now() < this.#held.expiresAt ? this.#held.token : this.#refresh();
  }

  /** A token in place of one that Vault has refused. */
  replace(refused: Secret): Promise<Secret> {
    if (this.#held?.token === refused) this.#held = undefined;
    return this.token();
  }

  stop(): Promise<void> {
    return this.#upkeep.stop();
  }

  #refresh(): Promise<Secret> {
    return (this.#refreshing ??= this.#backoff
      .attempt(() => this.#obtain())
      .finally(() => (this.#refreshing = undefined)));
  }

  async #obtain(): Promise<Secret> {
    const held = this.#held;
    const asked = performance.now();
    const renewed = held?.renewable && !this.fromFile ? await this.login.renew(held.token) : undefined;
    // Near a token's greatest age Vault renews it for less than before. What is left bridges the next login.
    const lease = renewed
      ? { ...renewed, renewable: renewed.renewable && renewed.lifetimeMs >= (held?.lifetimeMs ?? 0) }
      : await this.login.logIn();
    const refreshAt = asked + Math.min(lease.lifetimeMs / 2, this.fromFile ? REREAD_MS : Infinity);
    this.#held = { ...lease, refreshAt, expiresAt: asked + lease.lifetimeMs };
    return lease.token;
  }
}
