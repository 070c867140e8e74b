import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { Metadata, status, type StatusObject } from '@grpc/grpc-js';
import type { PhaselockError } from '../core/errors.js';
import { REASONS } from '../core/reasons.js';
import { REASON_HEADER } from './protocol.js';

/** Stock clients drop trailers above 8 KiB, and these hold the message twice, escaped. */
const MAX_MESSAGE_LENGTH = 500;

const field = (writer: BinaryWriter, number: number) => writer.tag(number, WireType.LengthDelimited);

function encodeErrorInfo({ reason, control, finding, retryable }: PhaselockError): Uint8Array {
  const info = new BinaryWriter();
  field(info, 1).string(reason);
  field(info, 2).string('phaselock');
  for (const [key, value] of Object.entries({ control, finding, retryable: String(retryable) })) {
    field(field(field(info, 3).fork(), 1).string(key), 2)
      .string(value)
      .join();
  }
  return info.finish();
}

/** The gRPC status of an error, with a google.rpc.Status that holds one google.rpc.ErrorInfo. */
export function toStatus(error: PhaselockError): StatusObject {
  const code = status[REASONS[error.reason].status];
  const details = error.message.slice(0, MAX_MESSAGE_LENGTH).toWellFormed();
  const rich = new BinaryWriter().tag(1, WireType.Varint).int32(code);
  field(rich, 2).string(details);
  field(field(rich, 3).fork(), 1).string('type.googleapis.com/google.rpc.ErrorInfo');
  field(rich, 2).bytes(encodeErrorInfo(error)).join();

  const metadata = new Metadata();
  metadata.set('grpc-status-details-bin', Buffer.from(rich.finish()));
  metadata.set(REASON_HEADER, error.reason);
  return { code, details, metadata };
}
