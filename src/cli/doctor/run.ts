import { join } from 'node:path';
import { UsageError } from '../../core/errors.js';
import type { ConfigurationFlags } from '../configuration.js';
import { devFolder, type ConnectionFlags } from '../connection.js';
import { printJson, printLines } from '../terminal.js';
import { agent, orchestrator } from './clients.js';
import { broker, gateway, sidecar } from './daemons.js';
import { Examination, type Finding } from './examination.js';
import { ROLES, type Role } from './roles.js';

export interface DoctorFlags extends ConfigurationFlags, ConnectionFlags {
  readonly json?: boolean;
}

async function examine(role: Role, flags: DoctorFlags): Promise<Finding[]> {
  const exam = new Examination();
  const dev = flags.dev ?? (process.env['PHASELOCK_CONFIG'] ? undefined : devFolder(flags));
  try {
    if (role === 'agent' || role === 'orchestrator') await { agent, orchestrator }[role](exam, flags);
    else
      await { gateway, broker, sidecar }[role](exam, {
        set: flags.set,
        config: flags.config ?? (dev && join(dev, `${role}.json`)),
      });
  } finally {
    await exam.close();
  }
  return exam.findings;
}

function linesOf({ check, status, detail, mend }: Finding): string[] {
  const lines = [...detail.split('\n'), ...(mend ? [`-> ${mend}`] : [])];
  return lines.map((line, index) => (index === 0 ? `  ${status.padEnd(5)} ${check}` : '').padEnd(23) + line);
}

export async function doctor(given: Role | undefined, flags: DoctorFlags): Promise<void> {
  if (!given && (flags.config ?? flags.set ?? !devFolder(flags)))
    throw new UsageError(`name a role: ${ROLES.join(', ')}`);
  const all: (Finding & { role: Role })[] = [];
  for (const role of given ? [given] : ROLES) {
    const findings = await examine(role, flags);
    if (!flags.json) printLines([role, ...findings.flatMap(linesOf)]);
    all.push(...findings.map((finding) => ({ role, ...finding })));
  }
  if (flags.json) printJson(all);
  if (all.some(({ status }) => status === 'FAIL')) process.exitCode = 1;
}
