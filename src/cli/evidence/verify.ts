import { quote } from '../../core/errors.js';
import { printable } from '../../core/problems.js';
import type { EvidenceReport, Finding, Status } from '../../evidence/verify/report.js';
import { verifyEvidenceFiles } from '../../evidence/verify/verify.js';
import { durationFlag } from '../duration-flag.js';
import { evidenceFile, readKeys } from './files.js';
import { progress } from './progress.js';

export interface VerifyFlags {
  readonly trust: string;
  readonly acceptRevoked?: string;
  readonly maxAge?: string;
  readonly json?: boolean;
}

const EXIT_CODES: Record<Status, number> = { PASS: 0, FAIL: 2, INSUFFICIENT_DATA: 3 };

export function describeFinding({ code, guidance, file, line, task, seq, message }: Finding): string {
  const where = [guidance, line && `${file}:${line}`, task && `task ${quote(task)}`, seq && `event ${seq}`];
  return printable([code, where.filter(Boolean).join(', '), message].filter(Boolean).join(': '));
}

function describe(report: EvidenceReport): string {
  const { status, events, checkpoints, tasks, inFlight, completeAsOf, findings, omittedFindings } = report;
  const sealed = completeAsOf === undefined ? 'not sealed' : `sealed at ${new Date(completeAsOf).toISOString()}`;
  return [
    ...findings.map(describeFinding),
    ...(omittedFindings > 0 ? [`and ${omittedFindings} more`] : []),
    ...(findings.length > 0 ? [''] : []),
    ...report.guidance.map(({ id, status, checked, subject }) => `${id}  ${status}  ${subject}: ${checked}`),
    '',
    ...report.scopes.map(
      ({ tenant, task }) => `tenant ${quote(tenant)}, ${task ? `only task ${quote(task)}` : 'all tasks'}`,
    ),
    `${status}: ${events} events, ${checkpoints} checkpoints, ${tasks} tasks (${inFlight} in flight), ${sealed}`,
  ].join('\n');
}

export async function verifyCommand(
  paths: string[],
  { trust, acceptRevoked, maxAge, json }: VerifyFlags,
): Promise<void> {
  const report = await verifyEvidenceFiles(
    [...new Set(paths)].map(evidenceFile),
    await readKeys(trust, acceptRevoked),
    {
      maxAgeMs: maxAge === undefined ? undefined : durationFlag('--max-age', maxAge),
      onProgress: progress('events'),
    },
  );
  console.log(json ? JSON.stringify(report, null, 2) : describe(report));
  process.exitCode = EXIT_CODES[report.status];
}
