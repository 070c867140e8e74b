import assert from 'node:assert/strict';
import { requireProgram } from '../support/programs.js';
import { GUARDS, patchedCommand, withoutGuard } from './guards.js';
import { STEPS } from './points.js';
import { runTrial } from './trial.js';

describe('the five promises', function () {
  this.timeout(600_000);

  it('hold when each daemon is killed after each step, and under random faults', async function () {
    for (const program of ['redis-server', 'postgres', 'vault', 'prlimit']) await requireProgram(this, program);
    const run = { arrangement: 'replicated', seed: 1, faults: 25, operations: 1000 } as const;
    const { violations, faults, toolCalls } = await runTrial({ ...run, sweep: ['after'] });
    assert.deepEqual(violations, []);
    assert.ok(faults >= Object.values(STEPS).flat().length + run.faults);
    assert.ok(toolCalls > 0);
  });

  it('have guards that can each still be found and taken out', () => {
    for (const guard of GUARDS) assert.doesNotThrow(() => patchedCommand(guard));
  });

  it('are found broken once a used handle is no longer refused', async () => {
    const violations = await withoutGuard(GUARDS[0], 1, 600);
    assert.ok(violations.some(({ what }) => /one handle caused \d calls/.test(what)));
  });
});
