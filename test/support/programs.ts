// Finds the outside programs that tests run, and installs conda-forge's or Debian's build of those that are missing.
import { execFile } from 'node:child_process';
import { accessSync, constants, existsSync, readdirSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';

/** The packages that hold each program. */
const PACKAGES: Record<string, { conda?: string[]; debian?: string[]; unpack?: string }> = {
  etcd: { conda: ['etcd'] },
  grpcurl: { conda: ['grpcurl'] },
  helm: { conda: ['kubernetes-helm'] },
  'kube-apiserver': { conda: ['kubernetes-server'] },
  openssl: { conda: ['openssl'], debian: ['openssl'] },
  postgres: { conda: ['postgresql'], debian: ['postgresql'] },
  prlimit: { conda: ['util-linux'], debian: ['util-linux'] },
  // Installing this package would start a server, so it is only unpacked.
  promtool: { unpack: 'prometheus' },
  // It comes with the Python that has grpcio.
  'python-grpc-tools-protoc': { conda: ['grpcio-tools'] },
  'redis-server': { conda: ['redis-server'], debian: ['redis-server'] },
  'valkey-server': { conda: ['valkey-server'], debian: ['valkey-server'] },
  vault: { conda: ['vault'] },
};

const TOOLS = fileURLToPath(new URL('../../.tools', import.meta.url));
const DEBIAN_POSTGRES = '/usr/lib/postgresql';

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

function locate(name: string): string | undefined {
  const postgresVersions = existsSync(DEBIAN_POSTGRES) ? readdirSync(DEBIAN_POSTGRES) : [];
  const folders = [
    ...(process.env.PATH ?? '').split(delimiter),
    join(TOOLS, name, 'bin'),
    join(TOOLS, name, 'usr/bin'),
    ...postgresVersions.map((version) => join(DEBIAN_POSTGRES, version, 'bin')),
  ];
  return folders.map((folder) => join(folder, name)).find(isExecutable);
}

/** The ways to install a program on this machine, best first. Each is a list of commands. */
function installers(name: string): string[][][] {
  const { conda, debian, unpack } = PACKAGES[name] ?? {};
  const ways: string[][][] = [];
  const manager = ['micromamba', 'mamba', 'conda'].find(locate);
  if (conda && manager) {
    ways.push([
      [manager, 'create', '-y', '-p', join(TOOLS, name), '--override-channels', '-c', 'conda-forge', ...conda],
    ]);
  }
  if (debian && locate('apt-get') && process.getuid?.() === 0) {
    ways.push([
      ['apt-get', 'update'],
      ['apt-get', 'install', '-y', '--no-install-recommends', ...debian],
    ]);
  }
  if (unpack && locate('apt-get')) {
    const script = 'mkdir -p "$1" && cd "$1" && apt-get download "$2" && dpkg-deb -x ./*.deb . && rm ./*.deb';
    const fetch = ['sh', '-c', script, 'sh', join(TOOLS, name), unpack];
    ways.push([fetch], [['apt-get', 'update'], fetch]);
  }
  return ways;
}

async function install(name: string): Promise<string | undefined> {
  const options = { env: { ...process.env, DEBIAN_FRONTEND: 'noninteractive' }, maxBuffer: 2 ** 26, timeout: 600_000 };
  for (const commands of installers(name)) {
    console.error(`installing ${name} with ${commands[0][0]}`);
    try {
      for (const [command, ...args] of commands) await promisify(execFile)(command, args, options);
      return locate(name);
    } catch (error) {
      console.error(String(error));
    }
  }
  return undefined;
}

function howToGet(name: string): string {
  const { conda, debian, unpack } = PACKAGES[name] ?? {};
  const sources = [
    conda && `conda-forge's ${conda.join(' ')}`,
    (debian ?? unpack) && `Debian's ${debian?.join(' ') ?? unpack}`,
  ];
  return `${name} is missing: put it on PATH (${sources.filter(Boolean).join(' or ')}), or install micromamba and run again`;
}

const searches = new Map<string, Promise<string | undefined>>();

/** The path of a program, or undefined if it is missing and cannot be installed. */
export function findProgram(name: string): Promise<string | undefined> {
  if (!searches.has(name)) searches.set(name, Promise.resolve(locate(name) ?? install(name)));
  return searches.get(name)!;
}

/** The path of a program that the caller cannot do without. */
export async function programPath(name: string): Promise<string> {
  const path = await findProgram(name);
  if (!path) throw new Error(howToGet(name));
  return path;
}

/** For a `before` hook or a test, given its `this`: skips it if the program cannot be had or, under CI=true, fails. */
export async function requireProgram(context: Mocha.Context, name: string): Promise<string> {
  const timeout = context.timeout();
  context.timeout(0);
  const path = await findProgram(name);
  context.timeout(timeout);
  if (!path && process.env.CI !== 'true') {
    console.error(`skipped: ${howToGet(name)}`);
    context.skip();
  }
  return programPath(name);
}
