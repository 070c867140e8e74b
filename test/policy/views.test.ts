import assert from 'node:assert/strict';
import { describeChanges, diffPolicies } from '../../src/policy/views/diff.js';
import { explainPhase, summarize } from '../../src/policy/views/explain.js';
import { drawGraph } from '../../src/policy/views/graph.js';
import { compileStarter } from './starter.js';

const starter = await compileStarter();
const get = (file: any) => file.tools.payments.operations.get_invoice;
const effects = (before: any, after: any) => [...new Set(diffPolicies(before, after).map(({ effect }) => effect))];

describe('policy diff', () => {
  /** Each edit widens, and undoing it narrows. */
  const WIDER: Record<string, (file: any) => unknown> = {
    'a tenant': (f) => f.tenants.push('globex'),
    'more uses': (f) => (f.grants.payee.uses = 2),
    'a longer lifetime': (f) => (f.laneLifetimes.tool_working = '1h'),
    'a kept label': (f) => f.edges[1].keep.push('iban'),
    'a tombstone': (f) => (f.edges[1].tombstone = ['iban']),
    'an edge': (f) => f.edges.push({ from: 'report', to: 'research' }),
    "an edge that becomes the agent's": (f) => (f.edges[0].takenBy = 'agent'),
    'a source of payees': (f) => f.labels.iban.demoteFrom.push('user_request'),
    'a grant in a phase': (f) => f.phases.pay.grants.push('read-invoices'),
    'a reply header': (f) => (get(f).result.headers = ['Set-Cookie']),
    'an address range': (f) => (f.tools.payments.allowAddresses = ['10.0.0.0/8']),
    plaintext: (f) => (f.tools.payments.allowPlaintext = true),
    'no credential detection': (f) => (f.detectCredentials = false),
  };
  for (const [name, edit] of Object.entries(WIDER)) {
    it(`sees that ${name} widens`, async () => {
      const edited = await compileStarter(edit);
      assert.deepEqual([effects(starter, edited), effects(edited, starter)], [['widens'], ['narrows']]);
    });
  }

  it('counts a change as widening in both directions when it cannot tell', async () => {
    const edits = [
      (f: any) => (f.tools.payments.url = 'https://other.example'),
      (f: any) => (f.secrets['payments-key'].path = 'other'),
      (f: any) => delete f.detectors,
      (f: any) => (f.invariants = []),
      (f: any) => (get(f).arguments.properties.id.minLength = 1),
      (f: any) => (get(f).result.fields = {}),
    ];
    for (const edited of await Promise.all(edits.map((edit) => compileStarter(edit)))) {
      assert.deepEqual([effects(starter, edited), effects(edited, starter)], [['widens'], ['widens']]);
    }
  });

  it('sees that an omitted field narrows, and that order and a spelled-out removal change nothing', async () => {
    assert.deepEqual(effects(starter, await compileStarter((f) => (get(f).result.omit = ['/note']))), ['narrows']);
    const same = await compileStarter(
      (f) => ((f.edges[0].remove = ['tool_result']), f.edges.reverse(), f.phases.pay.grants.reverse()),
    );
    assert.deepEqual(diffPolicies(starter, same), []);
  });

  it('shows values in their units, and asks for a new version', async () => {
    const describe = async (version: number) =>
      describeChanges(
        diffPolicies(starter, await compileStarter((f) => ((f.version = version), (f.grants.payee.lifetime = '2h')))),
      );
    const widened = ['Widens, or may:', '  grants.payee.lifetime: 15m becomes 2h'];
    assert.deepEqual(await describe(2), [...widened, 'Neither:', '  version: 1 becomes 2']);
    assert.match((await describe(1)).at(-1) ?? '', /version has not gone up/);
  });
});

describe('policy views', () => {
  it('explain what one phase can call, and no more', () => {
    const text = explainPhase(starter, 'pay').join('\n');
    assert.match(text, /create_payment\(amount, invoice\): POST http:\/\/127.0.0.1:8089\/payments/);
    assert.match(text, /payee: payee-iban for create_payment; 1 use within 15m/);
    assert.doesNotMatch(text, /get_invoice/);
  });

  it('draw each edge in each notation', () => {
    assert.match(drawGraph(starter, 'text').join('\n'), /^research \(start\)\n {2}-> pay: .*demotes iban to payee/);
    assert.match(drawGraph(starter, 'mermaid').join('\n'), /p1 -->\|"taken by the agent<br>.*"\| p2$/);
    assert.match(drawGraph(starter, 'dot').join('\n'), /"pay" -> "report" \[label="taken by the agent\\n.*"\];\n\}$/);
  });

  it('point out a phase that no edge reaches', async () => {
    assert.match(summarize(await compileStarter((file) => file.edges.pop())).join('\n'), /report \(only by reset\)/);
  });
});
