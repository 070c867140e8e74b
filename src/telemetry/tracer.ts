import { AsyncLocalStorage } from 'node:async_hooks';
import { ROOT_CONTEXT, SpanKind, SpanStatusCode, trace, type Context } from '@opentelemetry/api';
import { OTLPTraceExporter } from '@opentelemetry/exporter-trace-otlp-http';
import { resourceFromAttributes } from '@opentelemetry/resources';
import { BasicTracerProvider, BatchSpanProcessor } from '@opentelemetry/sdk-trace-base';
import { toPhaselockError } from '../core/errors.js';

export interface Tracer {
  /**
   * Runs `work` in a span, and gives it that span's `traceparent`. Without a `parent`, a client span is a child of the
   * call being served. A span holds the method's name and a reason, nothing else.
   */
  span<T>(
    kind: 'SERVER' | 'CLIENT',
    method: string,
    parent: string | undefined,
    work: (traceparent: string) => Promise<T>,
  ): Promise<T>;
}

const TRACEPARENT = /^(?!ff)[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(?:$|-)/;

/** W3C Trace Context: a malformed header starts a new trace. */
function contextOf(traceparent = ''): Context {
  const [, traceId, spanId, flags] = TRACEPARENT.exec(traceparent) ?? [];
  if (!traceId || !spanId || !flags) return ROOT_CONTEXT;
  return trace.setSpanContext(ROOT_CONTEXT, { traceId, spanId, traceFlags: parseInt(flags, 16), isRemote: true });
}

export function createTracer(service: string, endpoint: string): Tracer & { close(): Promise<void> } {
  const url = endpoint.replace(/(\/v1\/traces)?\/?$/, '/v1/traces');
  const provider = new BasicTracerProvider({
    resource: resourceFromAttributes({ 'service.name': service }),
    spanProcessors: [new BatchSpanProcessor(new OTLPTraceExporter({ url, timeoutMillis: 3000 }))],
  });
  const tracer = provider.getTracer('phaselock');
  const serving = new AsyncLocalStorage<string>();
  return {
    async span(kind, method, parent, work) {
      const span = tracer.startSpan(
        method,
        { kind: SpanKind[kind], attributes: { 'rpc.system': 'grpc' } },
        contextOf(kind === 'CLIENT' ? (parent ?? serving.getStore()) : parent),
      );
      const { traceId, spanId, traceFlags } = span.spanContext();
      const traceparent = `00-${traceId}-${spanId}-0${traceFlags & 1}`;
      try {
        return await serving.run(traceparent, work, traceparent);
      } catch (error) {
        span.setStatus({ code: SpanStatusCode.ERROR, message: toPhaselockError(error).reason });
        throw error;
      } finally {
        span.end();
      }
    },
    close: () => provider.shutdown(),
  };
}
