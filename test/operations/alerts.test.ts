import assert from 'node:assert/strict';
import { spawnSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse } from 'yaml';
import { requireProgram } from '../support/programs.js';
import { scratchFolder } from '../support/server-process.js';
import { ALERT_CASES } from './alert-cases.js';
import { projectFile } from './support.js';

describe('alert rules and the dashboard', () => {
  const alerts = projectFile('charts/phaselock/files/alerts.yaml');
  const rules = parse(alerts).groups.flatMap((group: any) => group.rules);
  let promtool: (args: string[], file: object) => void;
  before(async function () {
    const [program, cwd] = [await requireProgram(this, 'promtool'), scratchFolder('alerts')];
    writeFileSync(join(cwd, 'alerts.yaml'), alerts);
    promtool = (args, file) => {
      writeFileSync(join(cwd, 'input.yaml'), JSON.stringify(file));
      const { status, stdout, stderr } = spawnSync(program, [...args, 'input.yaml'], { cwd, encoding: 'utf8' });
      assert.equal(status, 0, stdout + stderr);
    };
  });

  it('has a case and a runbook entry for each alert, and for nothing else', () => {
    const names = rules.map(({ alert }: any) => alert);
    assert.deepEqual(Object.keys(ALERT_CASES), names);
    assert.deepEqual(projectFile('docs/runbook.md').match(/(?<=^#+ )Phaselock\w+$/gm), names);
    for (const { alert, annotations } of rules)
      assert.equal(annotations.runbook, `docs/runbook.md#${alert.toLowerCase()}`);
  });

  it('fires each alert once for its fault, as two replicas report it or as one does, and not for a near miss', () => {
    const testOf = (alert: string, at: number, input: Record<string, string>, fires: boolean, replicas: string[]) => ({
      name: `${alert} ${fires ? 'fires' : 'is quiet'}`,
      interval: '1m',
      input_series: replicas.flatMap((instance) =>
        Object.entries(input).map(([series, values]) => {
          const [name, labels = '}'] = series.split('{');
          return { series: `phaselock_${name}{namespace="n",instance="${instance}",${labels}`, values };
        }),
      ),
      promql_expr_test: [
        {
          expr: `count(ALERTS{alertname="${alert}",alertstate="firing"})`,
          eval_time: `${at}m`,
          exp_samples: fires ? [{ labels: '{}', value: 1 }] : [],
        },
      ],
    });
    const tests = Object.entries(ALERT_CASES).flatMap(([alert, { at, fault, nearMiss, shared }]) => [
      testOf(alert, at, fault, true, shared ? ['a', 'b'] : ['a']),
      testOf(alert, at, nearMiss, false, ['a', 'b']),
    ]);
    promtool(['check', 'rules'], parse(alerts));
    promtool(['test', 'rules'], { rule_files: ['alerts.yaml'], tests });
  });

  it('has only valid queries in its panels', () => {
    const { panels } = JSON.parse(projectFile('charts/phaselock/files/dashboard.json'));
    const queries = panels.flatMap(({ targets = [] }: any) => targets.map(({ expr }: any) => expr));
    const recorded = queries.map((query: string, index: number) => ({
      record: `panel_${index}`,
      expr: query.replaceAll('$__rate_interval', '5m'),
    }));
    assert.ok(recorded.length > 20);
    promtool(['check', 'rules'], { groups: [{ name: 'panels', rules: recorded }] });
  });
});
