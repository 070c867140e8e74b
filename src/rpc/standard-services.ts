// gRPC health and reflection. Their libraries cost time and memory that most processes never need, so each is loaded
// by its first call.
import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { Duplex } from 'node:stream';
import { BinaryReader } from '@bufbuild/protobuf/wire';
import type { MethodDefinition, Server, ServiceDefinition, UntypedServiceImplementation } from '@grpc/grpc-js';
import type { PackageDefinition } from '@grpc/proto-loader';
import type * as Reflection from '@grpc/reflection';
import type * as Health from 'grpc-health-check';

const require = createRequire(import.meta.url);
const DESCRIPTORS = new URL('../../dist/descriptors.binpb', import.meta.url);

interface Library {
  addToServer(server: Pick<Server, 'addService'>): void;
}
interface Loaded extends MethodDefinition<unknown, unknown> {
  handle(...call: unknown[]): void;
}

/** The reflection library answers each request at once, whether or not its answers are read. */
function readOnlyAsFastAsWritten(stream: Duplex): void {
  stream.on('data', () => stream.writableNeedDrain && stream.pause()).on('drain', () => stream.resume());
}

/** Returns a function that registers `methods` (path and kind) on a server, without loading their library. */
function lazily(methods: Record<string, string>, load: () => Library): (server: Server) => void {
  const loaded = new Map<string, Loaded>();
  function addService(service: ServiceDefinition, handlers: UntypedServiceImplementation): void {
    for (const [name, method] of Object.entries<MethodDefinition<unknown, unknown>>(service)) {
      const handle = (handlers[name] ?? handlers[method.originalName ?? name]) as Loaded['handle'];
      loaded.set(method.path, { ...method, handle });
    }
  }
  function get(path: string): Loaded {
    if (loaded.size === 0) load().addToServer({ addService });
    return loaded.get(path) as Loaded;
  }
  return (server) => {
    for (const [path, kind] of Object.entries(methods)) {
      server.register(
        path,
        (call: unknown, respond?: unknown) => {
          get(path).handle(call, respond);
          if (call instanceof Duplex) readOnlyAsFastAsWritten(call);
        },
        (response) => get(path).responseSerialize(response),
        (bytes) => get(path).requestDeserialize(bytes),
        kind,
      );
    }
  };
}

/** The files of the descriptor set as buf wrote them. proto-loader rewrites map fields into a form that grpcurl refuses. */
function readDescriptors(): PackageDefinition {
  const reader = new BinaryReader(readFileSync(DESCRIPTORS));
  const fileDescriptorProtos: Buffer[] = [];
  while (reader.pos < reader.len) {
    reader.tag();
    fileDescriptorProtos.push(Buffer.from(reader.bytes()));
  }
  return { all: { format: 'Protocol Buffer 3 EnumDescriptorProto', type: {}, fileDescriptorProtos } };
}

export interface StandardServices {
  addTo(server: Server): void;
  reportNotServing(): void;
}

export function standardServices(serviceNames: readonly string[]): StandardServices {
  let health: Health.HealthImplementation | undefined;
  let status: Health.ServingStatus = 'SERVING';
  const report = () => ['', ...serviceNames].forEach((name) => health?.setStatus(name, status));

  const addHealth = lazily(
    {
      '/grpc.health.v1.Health/Check': 'unary',
      '/grpc.health.v1.Health/List': 'unary',
      '/grpc.health.v1.Health/Watch': 'serverStream',
    },
    () => {
      health = new (require('grpc-health-check') as typeof Health).HealthImplementation();
      report();
      return health;
    },
  );
  const addReflection = lazily(
    {
      '/grpc.reflection.v1.ServerReflection/ServerReflectionInfo': 'bidi',
      '/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo': 'bidi',
    },
    () => {
      const { ReflectionService } = require('@grpc/reflection') as typeof Reflection;
      const services = [...serviceNames, 'phaselock.v1.BatchService', 'grpc.health.v1.Health'];
      return new ReflectionService(readDescriptors(), { services });
    },
  );

  return {
    addTo(server) {
      addHealth(server);
      addReflection(server);
    },
    reportNotServing() {
      status = 'NOT_SERVING';
      report();
    },
  };
}
