import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { devId } from '../../src/cli/dev/installation.js';
import { PHASELOCK } from '../support/stack.js';
import type { Report } from './checker.js';
import { TENANTS, type Site } from './site.js';

/** Runs the command as the site's orchestrator. It rejects unless the exit code is 0. */
export function phaselock({ installation, brokers }: Site, ...args: string[]) {
  const { cert, key, bundle } = installation.identity('orchestrator');
  const identity = { PHASELOCK_CERT: cert, PHASELOCK_KEY: key, PHASELOCK_BUNDLE: bundle };
  const env = { ...identity, PHASELOCK_BROKER: brokers[0].address, PHASELOCK_BROKER_ID: devId('broker') };
  return promisify(execFile)(process.execPath, [PHASELOCK, ...args], { env });
}

/** Has the offline verifier judge each tenant's evidence, as an auditor would. */
export async function verifyOffline(site: Site, report: Report): Promise<void> {
  const verify = async (tenant: string) => {
    const file = site.installation.path(`${tenant}.jsonl`);
    await phaselock(site, 'evidence', 'export', '--tenant', tenant, '--out', file);
    await phaselock(site, 'evidence', 'verify', file, '--trust', site.brokers[0].settings.trust.keys).catch(
      ({ stdout, stderr }) => report(3, `the evidence of ${tenant} does not verify:\n${stdout || stderr}`),
    );
  };
  await Promise.all(TENANTS.map(verify));
}
