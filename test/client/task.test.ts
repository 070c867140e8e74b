import assert from 'node:assert/strict';
import { inspect } from 'node:util';
import {
  connect,
  Outcome,
  PhaselockError,
  Role,
  TransitionError,
  type Task,
  type View,
} from '../../src/client/index.js';
import { InvokeResponse } from '../../src/gen/phaselock/v1/sidecar.js';
import { eventually } from '../support/server-process.js';
import { call, IBANS, startHarness, type Harness } from './harness.js';

const read = (callId: string, id = '7') => call(callId, 'get_invoice', { id });
const results = ({ messages }: View) => messages.filter(({ role }) => role === Role.TOOL);

/** Records the task's requests. `meddle` stands between it and the sidecar. */
function watch(task: Task, meddle = (send: () => Promise<any>) => send()) {
  const sent: { method: string; request: any; response?: any }[] = [];
  for (const [method, original] of Object.entries<any>(task.raw)) {
    (task.raw as any)[method] = (request: any, options: any) => {
      const entry: (typeof sent)[0] = { method, request };
      sent.push(entry);
      return meddle(async () => (entry.response = await original(request, options)));
    };
  }
  return Object.assign(sent, { methods: () => sent.splice(0).map(({ method }) => method) });
}

function gate() {
  let open!: () => void;
  return Object.assign(new Promise<void>((resolve) => (open = resolve)), { open });
}

describe('a task through the client', () => {
  let h: Harness;
  before(async () => (h = await startHarness()));
  after(() => h?.stop());
  beforeEach(() => Object.assign(h.tool, { requests: [], before: async () => {} }));

  const decide = (name: object, approve: boolean, reason = '') =>
    eventually(() => h.orchestrator.decideEdge({ ...name, approve, reason }));

  it('takes one round trip for a message or a call, and is sent only what is new', async () => {
    const { task } = await h.open();
    const sent = watch(task);
    const view = await task.respond(await task.user('one'), { text: 'two' });
    assert.deepEqual(sent[1].response.export.messages, view.messages.slice(1));
    assert.equal(view.messages.map(({ text }) => text).join(), 'one,two');
    assert.ok(!inspect(view, { depth: 9 }).includes(sent[1].response.export.handles[0].handle));
    for (const id of 'abc') assert.equal((await task.call('get_invoice', { id })).outcome, Outcome.SUCCEEDED);
    assert.deepEqual(sent.methods(), ['append', 'append', 'invoke', 'invoke', 'invoke']);
    assert.deepEqual((await task.view()).messages, (await task.raw.export()).messages);
  });

  it('runs parallel calls at once, each with a handle of its own, and keeps the successors', async () => {
    const all = gate();
    let started = 0;
    function arrive() {
      if (++started === 6) all.open();
      return all;
    }
    h.tool.before = arrive;
    const note = { description: 'Note.', run: () => arrive().then(() => ({ ok: 1 })) };
    const { task } = await h.open({ tools: { note } });
    const sent = watch(task);
    const first = [...['a', 'b', 'c', 'd', 'e'].map((id) => read(id)), call('f', 'note', {})];
    const view = await task.respond(await task.user('go'), { toolCalls: first });
    assert.equal(results(view).filter(({ isError }) => !isError).length, 6);
    assert.equal(results(view)[5].text, '{"ok":1}');
    assert.equal(new Set(sent.flatMap(({ request }) => request.handles ?? [])).size, 5);
    assert.equal(sent.methods().filter((method) => method === 'mint').length, 4);
    await task.respond(view, { toolCalls: ['g', 'h', 'i'].map((id) => read(id)) });
    assert.deepEqual(sent.methods(), ['append', 'invoke', 'invoke', 'invoke', 'export']);
  });

  it('answers refused, unknown and failing calls with errors that the model can read', async () => {
    let strayRuns = 0;
    const note = { description: 'Note.', run: ({ size }: any) => (size ? 'x'.repeat(size) : assert.fail('no size')) };
    const stray = { description: 'Not in the policy.', run: () => strayRuns++ };
    const { task } = await h.open({ tools: { note, stray } });
    const view = await task.user('go');
    assert.equal(view.tools.map(({ name }) => name).join(), 'get_invoice,note');
    const cases: [string, string, RegExp][] = [
      ['create_payment', '{"invoice":"1","amount":1}', /^OPERATION_NOT_ALLOWED: .*"research"/],
      ['stray', '{}', /^OPERATION_NOT_ALLOWED/],
      ['constructor', '{}', /^OPERATION_NOT_ALLOWED/],
      ['get_invoice', '{"id":', /^ARGUMENTS_INVALID/],
      ['get_invoice', '{"id":7}', /^ARGUMENTS_INVALID/],
      ['note', '[]', /must be a JSON object/],
      ['note', '', /no size/],
      ['note', '{"size":300000}', /too large/],
      ['note', '{"size":3}', /^xxx$/],
    ];
    const toolCalls = cases.map(([name, args], index) => call(`c${index}`, name, args));
    const answers = results(await task.respond(view, { toolCalls }));
    cases.forEach(([, , expected], index) => assert.match(answers[index].text, expected));
    assert.equal(answers.filter(({ isError }) => isError).length, cases.length - 1);
    assert.deepEqual([strayRuns, h.tool.requests], [0, []]);
  });

  async function inPay(...invoices: string[]) {
    const opened = await h.open();
    const { task, name } = opened;
    await task.respond(await task.user('go'), { toolCalls: invoices.map((id) => read(`r${id}`, id)) });
    await task.apply((await h.orchestrator.issueTransition({ ...name, toPhase: 'pay' })).token);
    h.tool.requests.length = 0;
    return { ...opened, view: await task.view() };
  }

  it("gives each view its own tools, so a caller's edits to a schema go no further", async () => {
    const { task } = await h.open();
    const { tools } = await task.view();
    const unedited = structuredClone(tools);
    for (const { parameters } of tools) Object.assign(parameters.properties!, { added: { type: 'string' } });
    assert.notDeepEqual(tools, unedited);
    assert.deepEqual((await task.view()).tools, unedited);
  });

  it('lets the model pick one of two payees by name, and passes its other arguments as written', async () => {
    const { task, view } = await inPay('42', '43');
    const SELECTOR = 'phaselock_payee-iban';
    const choices = ({ tools }: View) => (tools[0].parameters.properties![SELECTOR] as any).enum;
    const [first, second] = choices(view);
    assert.ok(view.tools[0].parameters.required!.includes(SELECTOR));
    const sent = watch(task);
    const pick = (grant: string) => `"${SELECTOR}":"${grant}",`;
    const pay = (id: string, picked: string) =>
      call(id, 'create_payment', `{"invoice": "\\u0031", ${picked}"amount": 1.50}`);
    let next = await task.respond(view, { toolCalls: [pay('p1', pick(first))] });
    assert.equal(sent[1].request.argumentsJson, '{"invoice": "\\u0031","amount": 1.50}');
    assert.deepEqual(choices(next), [second]);

    const wrong = ['', pick('make-payment'), pick(first) + pick(second), pick(first)];
    next = await task.respond(next, { toolCalls: wrong.map((picked, index) => pay(`w${index}`, picked)) });
    const reasons = results(next).map(({ text }) => text.split(':')[0]);
    assert.deepEqual(reasons.slice(1), ['ARGUMENTS_INVALID', 'ARGUMENTS_INVALID', 'ARGUMENTS_INVALID', 'GRANT_SPENT']);
    await task.respond(next, { toolCalls: [pay('p2', pick(second))] });
    assert.deepEqual(new Set(h.tool.requests.map(({ body }) => JSON.parse(body).iban)), new Set(Object.values(IBANS)));
  });

  it('repeats requests whose replies are lost, and nothing happens twice', async () => {
    const { task, name } = await h.open();
    let sends = 0;
    const sent = watch(task, async (send) => {
      const response = await send();
      if (++sends % 2) throw new PhaselockError('SIDECAR_UNAVAILABLE', 'the reply was lost');
      return response;
    });
    const view = await task.respond(await task.user('go'), { toolCalls: [read('a')] });
    assert.deepEqual([view.messages.length, h.tool.requests.length], [3, 1]);
    assert.equal((await task.requestEdge('report')).epoch, 2);
    const { token } = await h.orchestrator.issueTransition({ ...name, toPhase: 'research' });
    assert.equal((await task.apply(token)).epoch, 3);
    assert.equal((await task.reset((await h.orchestrator.issueReset({ ...name, reason: 'test' })).token)).epoch, 4);
    for (let index = 0; index < sent.length; index += 2) assert.deepEqual(sent[index].request, sent[index + 1].request);
  });

  it('never repeats a call whose outcome is unknown', async () => {
    const { task, view } = await inPay('42');
    h.tool.before = async (response) => response.destroy();
    const sent = watch(task);
    const next = await task.respond(view, { toolCalls: [call('p', 'create_payment', { invoice: '42', amount: 1 })] });
    assert.match(results(next)[0].text, /^OUTCOME_UNKNOWN/);
    assert.deepEqual([sent.methods(), h.tool.requests.length], [['append', 'invoke', 'append'], 1]);
  });

  it('mints anew when another replica has spent its handle, but not for a call of an earlier epoch', async () => {
    const { task, ticket } = await h.open();
    await task.user('go');
    const other = h.phaselock.task(ticket);
    await other.call('get_invoice', { id: '1' });
    const sent = watch(task);
    await task.call('get_invoice', { id: '2' });
    assert.deepEqual(sent.methods(), ['invoke', 'mint', 'invoke']);
    for (const phase of ['report', 'research']) await other.requestEdge(phase);
    await assert.rejects(task.call('get_invoice', { id: '3' }), { reason: 'EXPORT_STALE' });
    assert.equal(h.tool.requests.length, 2);
    assert.equal((await task.call('get_invoice', { id: '4' })).outcome, Outcome.SUCCEEDED);
  });

  it('resumes a turn that died: a payment that ran is not repeated, though its grant is spent', async () => {
    const { task, ticket, view } = await inPay('42');
    const [arrived, restarted] = [gate(), gate()];
    h.tool.before = () => (arrived.open(), restarted);
    const dying = new AbortController();
    const toolCalls = [call('p', 'create_payment', { invoice: '42', amount: 1 })];
    const turn = assert.rejects(task.respond(view, { toolCalls }, dying), { reason: 'CANCELLED' });
    await arrived;
    dying.abort();
    await turn;
    const next = h.phaselock.task(ticket);
    const open = await next.view();
    assert.deepEqual([open.unansweredCalls, open.tools], [toolCalls, []]);
    restarted.open();
    assert.equal(results(await next.resume(open))[0].text, '{"amount":12.5}');
    assert.equal(h.tool.requests.length, 1);
  });

  for (const safeToRepeat of [false, true]) {
    it(`resumes calls that were never sent, and ${safeToRepeat ? 'a safe' : 'no other'} local tool`, async () => {
      const { task } = await h.open({ tools: { note: { description: 'Note.', safeToRepeat, run: () => 'ran' } } });
      const { exportId } = await task.user('go');
      await task.append([{ assistant: { exportId, toolCalls: [read('a'), call('b', 'note', {})] } }]);
      const answer = await task.run(async (view) => ({
        text: results(view)
          .map(({ text }) => text)
          .join(),
      }));
      assert.match(answer, safeToRepeat ? /12.5},ran$/ : /12.5},OUTCOME_UNKNOWN/);
    });
  }

  it('finds a grant that was put or captured since its last export', async () => {
    const { task } = await h.open();
    await task.requestEdge('slots');
    await task.view();
    const codeSentBy = async (name: string) => (await task.call(name), JSON.parse(h.tool.requests.at(-1)!.body).code);
    await task.put('put', 'made-up-code-51c2');
    assert.equal(await codeSentBy('use_put'), 'made-up-code-51c2');
    await task.call('log_in');
    assert.equal(await codeSentBy('use_capture'), IBANS[42]);
    await assert.rejects(task.put('put', 'another-made-up-code'), PhaselockError);
    assert.equal(await codeSentBy('use_put'), 'made-up-code-51c2');
  });

  it('fetches the result of a call that ran, though a later grant makes its arguments ambiguous', async () => {
    const { task } = await h.open();
    await task.requestEdge('slots');
    await task.put('put', 'made-up-code-51c2');
    await task.call('use_put', {}, { callId: 'a' });
    await task.put('spare', 'made-up-code-90be');
    assert.equal((await task.call('use_put', {}, { callId: 'a' })).outcome, Outcome.SUCCEEDED);
    await assert.rejects(task.call('use_put', {}, { callId: 'b' }), { reason: 'ARGUMENTS_INVALID' });
    assert.equal(h.tool.requests.length, 1);
  });

  it('does not ask the model again while a result is missing from the context', async () => {
    const { task } = await h.open();
    // The sidecar's answer to a call that ran and whose result it could not append.
    (task.raw as any).invoke = async () => InvokeResponse.create({ outcome: Outcome.SUCCEEDED });
    let turns = 0;
    const model = async () => ({ toolCalls: [read(`c${turns++}`)] });
    await assert.rejects(task.run(model, 'go'), { reason: 'CONTEXT_FULL', message: /could not be added/ });
    assert.equal(turns, 1);
  });

  it('stops a model that never stops calling', async () => {
    const { task } = await h.open();
    const model = async ({ revision }: View) => ({ toolCalls: [read(`c${revision}`)] });
    await assert.rejects(task.run(model, 'go', { maxTurns: 2 }), { reason: 'LIMIT_EXCEEDED' });
    assert.equal(h.tool.requests.length, 2);
  });

  it('waits for approval, and a replaced agent goes on with the same summary', async () => {
    const { task, ticket, name } = await h.open();
    const options = { summaryFromLastTurn: true };
    let view = await task.respond(await task.user('go'), { toolCalls: [read('a', '42')] });
    await assert.rejects(task.requestEdge('pay', options), { reason: 'INVALID_REQUEST' });
    view = await task.respond(view, { text: `Pay ${IBANS[42]}.` });
    await assert.rejects(task.requestEdge('pay', options), { reason: 'SUMMARY_REFUSED' });
    await task.respond(view, { text: '12.5 EUR' });
    await assert.rejects(task.requestEdge('pay', { ...options, summary: 'x' }), { reason: 'INVALID_REQUEST' });
    await assert.rejects(task.requestEdge('pay', { ...options, approvalMs: 0 }), { reason: 'APPROVAL_PENDING' });

    const next = h.phaselock.task(ticket);
    await assert.rejects(next.view(), PhaselockError);
    const waiting = next.requestEdge((await next.describe()).task!.pending!.toPhase, options);
    await decide(name, true);
    assert.equal((await waiting).phase, 'pay');
    assert.equal((await next.view()).messages.map(({ text }) => text).join(), 'go,12.5 EUR');
  });

  it('throws a denial with its verdict, and stops waiting when cancelled', async () => {
    const { task, name } = await h.open();
    await task.user('go');
    const denied = task.requestEdge('pay').catch((error) => error);
    await decide(name, false, 'too much');
    const error = await denied;
    assert.ok(error instanceof TransitionError);
    assert.deepEqual([error.reason, error.result.verdict!.reason], ['EDGE_DENIED', 'EDGE_DENIED']);
    assert.match(error.message, /too much/);
    await task.user('again');
    await assert.rejects(task.requestEdge('pay', { signal: AbortSignal.timeout(200) }), { reason: 'CANCELLED' });
  });

  it('throws typed errors for a bad ticket and a closed task', async () => {
    await assert.rejects(h.phaselock.task('nonsense').view(), { name: 'PhaselockError', reason: 'TICKET_INVALID' });
    assert.throws(() => h.phaselock.task(), /PHASELOCK_TICKET/);
    const { task } = await h.open();
    await task.close();
    await assert.rejects(task.user('go'), { reason: 'TASK_CLOSED', retryable: false });
  });

  it('waits for a sidecar that is starting, and rides out its restart', async () => {
    const patient = { ...h.toSidecar, retryMs: 50_000, waitMs: 50_000 };
    const early = await connect(patient);
    const task = early.task((await h.open()).ticket);
    await task.user('one');
    const [sidecar] = h.stack.sidecars;
    await sidecar.kill();
    await assert.rejects(connect({ ...h.toSidecar, waitMs: 100 }), { reason: 'SIDECAR_UNAVAILABLE' });
    const [late, view] = await Promise.all([connect(patient), task.user('two'), sidecar.start()]);
    await Promise.all([early.close(), late.close()]);
    assert.equal(view.messages.map(({ text }) => text).join(), 'one,two');
  });
});
