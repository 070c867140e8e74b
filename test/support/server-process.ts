import { spawn, type SpawnOptions } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

const folders: string[] = [];
process.once('exit', () => {
  for (const folder of folders) rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
});

/** A new folder that goes when this process ends. */
export function scratchFolder(name: string): string {
  const folder = mkdtempSync(join(tmpdir(), `phaselock-${name}-`));
  folders.push(folder);
  return folder;
}

/** Repeats `attempt` until it stops throwing. Past the time limit its last error is thrown. */
export async function eventually<T>(attempt: () => T | Promise<T>, limitMs = 45_000): Promise<T> {
  const deadline = Date.now() + limitMs;
  for (;;) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await sleep(50);
    }
  }
}

export interface ServerProcess {
  pid(): number;
  /** Ends the server as a crash would. Its data stays. */
  kill(): Promise<void>;
  /** Starts it again on the same data and port, killing it first if it is running. */
  restart(): Promise<void>;
  stop(): Promise<void>;
}

interface Launch extends SpawnOptions {
  /** What the server prints once it takes calls. */
  ready: RegExp;
  crashSignal?: NodeJS.Signals;
}

async function launch(program: string, args: string[], { ready, crashSignal = 'SIGKILL', ...options }: Launch) {
  const server = spawn(program, args, { ...options, stdio: ['ignore', 'pipe', 'pipe'] });
  await once(server, 'spawn');
  // The pipe closes however this process ends, and the shell then ends the server.
  const guard = spawn('sh', ['-c', `read _; kill -s ${crashSignal.slice(3)} ${server.pid}`], {
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
  });
  const exited = once(server, 'exit').then(() => guard.kill());
  await new Promise<void>((resolve, reject) => {
    let output: string | undefined = '';
    const watch = (chunk: Buffer) => {
      if (output === undefined || !ready.test((output += chunk))) return;
      output = undefined;
      resolve();
    };
    server.stdout.on('data', watch);
    server.stderr.on('data', watch);
    server.once('close', () => reject(new Error(`${program} ended before it was ready:\n${output}`)));
  });
  // A server that a failed test leaves behind must not keep the run alive.
  for (const handle of [server, server.stdout, server.stderr, guard, guard.stdin]) (handle as any).unref();
  const end = async () => {
    server.ref();
    server.kill(crashSignal);
    await exited;
  };
  return { pid: server.pid, end };
}

/** Runs a server that cannot outlive this process. */
export async function startServer(program: string, args: string[], options: Launch): Promise<ServerProcess> {
  let running = await launch(program, args, options);
  const kill = () => running.end();
  const restart = async () => {
    await kill();
    running = await launch(program, args, options);
  };
  return { pid: () => running.pid, kill, restart, stop: kill };
}
