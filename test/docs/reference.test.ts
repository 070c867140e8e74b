// The reference pages, held against the code and the tests that they describe.
import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { daemon as broker } from '../../src/cli/daemons/broker.js';
import { daemon as gateway } from '../../src/cli/daemons/gateway.js';
import { daemon as sidecar } from '../../src/cli/daemons/sidecar.js';
import { REASONS } from '../../src/core/reasons.js';
import { parseYaml } from '../../src/core/yaml-file.js';

const at = (path: string) => new URL(`../../${path}`, import.meta.url);
const read = (path: string) => readFileSync(at(path), 'utf8');
const rowsOf = (page: string, first: RegExp): string[][] =>
  page
    .split('\n')
    .map((line) =>
      line
        .split('|')
        .slice(1, -1)
        .map((cell) => cell.trim()),
    )
    .filter(([cell = '']) => first.test(cell));

describe('docs/requirements.md', () => {
  const COUNTS = { X: 5, T: 32, H: 26, L: 24, R: 18, P: 14 };
  const ids = Object.entries(COUNTS).flatMap(([group, length]) =>
    Array.from({ length }, (_, index) => group + (index + 1)),
  );
  const rows = rowsOf(read('docs/requirements.md'), /^[A-Z]\d+$/);
  const titledIn = (file: string) =>
    [...read(file).matchAll(/['"`]\[([A-Z]\d+(?:, [A-Z]\d+)*)\] /g)].flatMap(([, list]) => list.split(', '));

  it('lists every requirement once', () =>
    assert.deepEqual(
      rows.map(([id]) => id),
      ids,
    ));

  it('links each one to tests whose titles name it', () => {
    const untested = rows.filter(([id, , tests]) => {
      const files = [...tests.matchAll(/\(\.\.\/(.+?)\)/g)].map(([, file]) => file);
      for (const file of files) assert.ok(titledIn(file).includes(id), `${file} has no test of ${id}`);
      return files.length === 0;
    });
    assert.deepEqual(
      untested.map(([id]) => id),
      ['X5', 'P13'],
    );
  });

  it('knows every id that a title names', () => {
    const files = readdirSync(at('test'), { recursive: true, encoding: 'utf8' }).filter((file) => file.endsWith('.ts'));
    assert.deepEqual(
      files.flatMap((file) => titledIn(`test/${file}`)).filter((id) => !ids.includes(id)),
      [],
    );
  });
});

describe('docs/reasons.md', () => {
  it('gives every reason with its statuses, whether to retry, a cause and a remedy', () => {
    const rows = rowsOf(read('docs/reasons.md'), /^`[A-Z_]+`$/);
    const documented = rows.map(([name, control, status, retry]) => [
      name.slice(1, -1),
      { control, status, retryable: retry === 'yes' },
    ]);
    assert.deepEqual(Object.fromEntries(documented), REASONS);
    assert.ok(rows.every(([, , , , cause, remedy]) => cause && remedy));
  });
});

describe('docs/configuration.md', () => {
  const page = read('docs/configuration.md');

  it('names every setting of each daemon', () => {
    const settings = [sidecar, broker, gateway].flatMap(({ schema }: any) => Object.keys(schema.shape));
    assert.deepEqual(
      settings.filter((name) => !new RegExp(`\`${name}[\`.]`).test(page)),
      [],
    );
  });

  it('has an example that a sidecar accepts', () => {
    assert.ok(sidecar.schema.parse(parseYaml(/```yaml\n([^]*?)```/.exec(page)![1], 'example').value));
  });
});
