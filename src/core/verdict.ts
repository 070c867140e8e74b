import { ControlStatus, FindingStatus, type Verdict } from '../gen/phaselock/v1/common.js';
import { PhaselockError } from './errors.js';
import { isReason } from './reasons.js';

export const PASS: Verdict = {
  control: ControlStatus.PASS,
  finding: FindingStatus.NO_FINDING,
  reason: '',
  message: '',
  retryable: false,
};

export const verdictOf = ({ control, finding, reason, message, retryable }: PhaselockError): Verdict => ({
  control: ControlStatus[control],
  finding: FindingStatus[finding],
  reason,
  message,
  retryable,
});

/** The error that a verdict other than PASS stands for. */
export const errorOf = ({ reason, message }: Verdict): PhaselockError =>
  new PhaselockError(isReason(reason) ? reason : 'INTERNAL', message);
