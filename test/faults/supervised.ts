import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Daemon } from '../support/stack.js';

/** What the saboteur is told to do, at the next step of this name. */
export interface Order {
  action: 'kill' | 'lose' | 'delay' | 'duplicate' | 'stray' | 'skew';
  point?: string;
  when?: 'before' | 'after';
  ms?: number;
}

let lastOrder = 0;

/** A daemon that is started again whenever it dies, as a pod's would be, and whose saboteur takes orders. */
export class Supervised {
  /** Resolves once it is serving. */
  up = Promise.resolve();
  /** Exits that were not a SIGKILL. */
  readonly crashes: string[] = [];
  readonly #awaited = new Map<number, () => void>();
  #beforeStart: (() => void) | undefined;
  #released = false;

  constructor(readonly daemon: Daemon) {
    this.#watch();
  }

  /** `fired` resolves if and when the fault happens. */
  order(order: Order): { fired: Promise<void>; withdraw: () => void } {
    const id = ++lastOrder;
    const { stdin } = this.daemon.child;
    stdin.write(`${JSON.stringify({ ...order, id })}\n`);
    return {
      fired: new Promise((resolve) => this.#awaited.set(id, resolve)),
      withdraw: () => void stdin.write(`${JSON.stringify({ action: 'withdraw', id })}\n`),
    };
  }

  /** Kills it now, and resolves once it is serving again. */
  async replace(beforeStart?: () => void): Promise<void> {
    await this.up;
    this.#beforeStart = beforeStart;
    await this.daemon.kill();
    await this.up;
  }

  /** From here on it stays dead. */
  release(): Promise<void> {
    this.#released = true;
    return this.up;
  }

  #watch(): void {
    const { child, role } = this.daemon;
    child.stdin.on('error', () => {});
    createInterface(child.stdout).on('line', (line) => {
      if (line.startsWith('FIRED ')) this.#awaited.get(Number(line.slice(6)))?.();
    });
    child.once('close', (code, signal) => {
      if (this.#released) return;
      if (signal !== 'SIGKILL') this.crashes.push(`${role} (${signal ?? code}): ${this.daemon.output.slice(-1500)}`);
      this.#awaited.clear();
      this.up = this.#restart();
    });
  }

  async #restart(): Promise<void> {
    this.#beforeStart?.();
    this.#beforeStart = undefined;
    while (!this.#released) {
      try {
        await this.daemon.start();
        return this.#watch();
      } catch {
        // It does not start while its database is down.
        await sleep(300);
      }
    }
  }
}
