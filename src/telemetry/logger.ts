import { pino, type Logger } from 'pino';

export type { Logger };

const MAX_CAUSES = 8;

/** Drivers hang queries, bodies and URLs on their errors, so only these fields are taken. */
function describeError(error: unknown, depth = 0): object {
  if (!(error instanceof Error)) return { name: typeof error };
  const { reason, code } = error as { reason?: unknown; code?: unknown };
  return {
    name: error.name,
    reason: typeof reason === 'string' ? reason : undefined,
    code: typeof code === 'string' || typeof code === 'number' ? code : undefined,
    // JSON.parse and RegExp quote their input.
    message: error instanceof SyntaxError ? 'malformed text' : error.message,
    cause: error.cause === undefined || depth === MAX_CAUSES ? undefined : describeError(error.cause, depth + 1),
  };
}

/** JSON lines on stdout. Log an error under `err`. */
export const createLogger = (service: string, level: string): Logger =>
  pino({
    level,
    base: { service },
    timestamp: pino.stdTimeFunctions.isoTime,
    formatters: { level: (label) => ({ level: label }) },
    serializers: { err: describeError },
    hooks: {
      // Given no message, pino would copy the error's own, past the serializer.
      logMethod(args, write) {
        write.apply(this, args.length === 1 && typeof args[0] === 'object' ? [args[0], ''] : args);
      },
    },
  });
