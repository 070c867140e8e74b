import { PhaselockError } from '../core/errors.js';
import { errorOf } from '../core/verdict.js';
import { ControlStatus, Verdict } from '../gen/phaselock/v1/common.js';
import { TransitionResult } from '../gen/phaselock/v1/sidecar.js';

/** A transition's verdict other than PASS. Its result has the receipt, and says whether the store committed. */
export class TransitionError extends PhaselockError {
  constructor(readonly result: TransitionResult) {
    const { reason, message } = errorOf(result.verdict ?? Verdict.create());
    super(reason, message);
  }
}

export function passed({ result = TransitionResult.create() }: { result?: TransitionResult }): TransitionResult {
  if (result.verdict?.control !== ControlStatus.PASS) throw new TransitionError(result);
  return result;
}
