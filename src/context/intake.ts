// Turns what an agent appends, and what an operation returns, into drafts of items. The source kind follows from
// which of these it is and from the policy, never from the request (L1).
import { fail, quote } from '../core/errors.js';
import { shortText } from '../core/request-fields.js';
import { CREDENTIAL_LABEL } from '../core/source-kinds.js';
import type { ToolReply } from '../gen/phaselock/v1/common.js';
import type * as Wire from '../gen/phaselock/v1/sidecar.js';
import type { ResultRules } from '../policy/policy.js';
import type { Context } from './context.js';
import { assertItemSize, type Draft } from './draft.js';
import { labelsOfExport } from './export-id.js';
import { UNTRUSTED_SOURCE, type Item } from './item.js';
import { cleanText, labelText, type Sealing } from './labelling.js';
import { countTokens } from './render.js';
import type { Rules } from './rules.js';
import type { Header } from './stored.js';

const NO_RULES: ResultRules = { visibility: 'model', labels: [], fields: {} };

export interface OperationResult {
  readonly call: Wire.ToolCall;
  readonly reply: ToolReply;
  readonly isError: boolean;
  readonly epoch: number;
  /** The body is Phaselock's own sentence, so the operation's labels do not apply to it. */
  readonly isStub?: boolean;
}

/** Scans and counts what one write adds. It changes nothing and needs no clock, so a refusal at any point loses nothing. */
export class Intake {
  /** They take the context's next ids, in this order. */
  readonly drafts: Draft[] = [];
  readonly #newCalls = new Map<string, { turn: number; name: string }>();
  readonly #answered = new Set<string>();
  #awaitsFirstRequest: boolean;

  constructor(
    private readonly context: Context,
    private readonly header: Pick<Header, 'nextItemId' | 'hasRequest'>,
    private readonly rules: Rules,
    private readonly sealing: Sealing,
  ) {
    this.#awaitsFirstRequest = !header.hasRequest;
  }

  async add({ user, assistant, localResult, note, labels }: Wire.Entry): Promise<void> {
    if ([user, assistant, localResult, note].filter(Boolean).length !== 1) {
      fail('INVALID_REQUEST', 'an entry holds exactly one of user, assistant, local_result and note');
    }
    const undeclared = labels.find((label) => !this.rules.policy.labels[label] && label !== CREDENTIAL_LABEL);
    if (undeclared !== undefined) fail('INVALID_REQUEST', `the policy declares no label ${quote(undeclared)}`);
    if (user) await this.#user(user, labels);
    if (assistant) await this.#turn(assistant, labelsOfExport(this.sealing.key, assistant.exportId), labels);
    if (localResult) await this.#localResult(localResult, labels);
    if (note)
      await this.#text({ kind: 'privileged_intermediate', source: 'privileged_intermediate', text: note.text, labels });
  }

  /** Appends the call, unless the model has made it. Nobody knows which export it answered, so it inherits from all that the model can see. */
  async addCall(call: Wire.ToolCall): Promise<void> {
    if (this.#openCall(call.id)) return;
    await this.#turn(
      { exportId: '', text: '', providerState: '', toolCalls: [call] },
      this.context.visibleLabels(),
      [],
    );
  }

  async addOperationResult({ call, reply, isError, epoch, isStub }: OperationResult): Promise<void> {
    const turn = this.#openCall(call.id)?.turn ?? fail('INTERNAL', 'the result has no call');
    const inherited = new Set<string>();
    const headers: [string, string][] = [];
    for (const [name, value] of Object.entries(reply.headers))
      headers.push([name, await cleanText(value, this.rules, inherited)]);
    const answers = { turn, call: call.id, isError, reply: { epoch, status: reply.status, headers } };
    const rules = this.rules.policy.operations[call.name]?.result ?? NO_RULES;
    await this.#result(
      call.name,
      isStub ? { ...NO_RULES, visibility: rules.visibility } : rules,
      { text: reply.body, answers, inherited: [...inherited] },
      [],
    );
  }

  async #user({ text, attachments: given }: Wire.UserMessage, labels: string[]): Promise<void> {
    const { attachments: allowed, pinFirstRequest } = this.rules.policy.context;
    const inherited = new Set<string>();
    const attachments: NonNullable<Item['attachments']> = [];
    for (const { mediaType, name, data } of given) {
      if (!allowed?.mediaTypes.includes(mediaType)) {
        fail('SOURCE_NOT_ALLOWED', `the policy allows no attachments of type ${quote(mediaType)}`);
      }
      if (data.length === 0) fail('INVALID_REQUEST', 'an attachment is empty');
      shortText("an attachment's name", name, { optional: true });
      attachments.push({
        mediaType,
        name: await cleanText(name, this.rules, inherited),
        base64: data.toString('base64'),
      });
    }
    const pinned = (pinFirstRequest && this.#awaitsFirstRequest) || undefined;
    this.#awaitsFirstRequest = false;
    await this.#text({
      kind: 'user_request',
      source: 'user_request',
      text,
      labels,
      pinned,
      inherited: [...inherited],
      attachments: attachments.length > 0 ? attachments : undefined,
    });
  }

  async #turn(turn: Wire.AssistantTurn, seen: readonly string[], labels: string[]): Promise<void> {
    const { toolCalls } = turn;
    if (!turn.text && toolCalls.length === 0) fail('INVALID_REQUEST', 'an assistant turn needs text or a tool call');
    if (toolCalls.length >= this.rules.room.messages)
      fail('CONTEXT_FULL', 'the turn has more calls than the window has room for');
    assertItemSize({ text: turn.text, calls: toolCalls, providerState: turn.providerState }, this.rules);
    const id = this.header.nextItemId + this.drafts.length;
    const inherited = new Set(seen);
    const clean = (text: string) => cleanText(text, this.rules, inherited);
    const calls: Wire.ToolCall[] = [];
    for (const call of toolCalls) {
      shortText("a call's id", call.id, { max: 128 });
      shortText("a call's name", call.name, { max: 128 });
      if (this.#newCalls.has(call.id) || this.context.exchangeWithCall(call.id)) {
        fail('CALL_CONFLICT', 'the context has a call with that id already');
      }
      this.#newCalls.set(call.id, { turn: id, name: call.name });
      calls.push({ id: call.id, name: call.name, argumentsJson: await clean(call.argumentsJson) });
    }
    // A provider refuses state that has been altered, so state that holds a credential is dropped whole.
    const providerState = (await clean(turn.providerState)) === turn.providerState ? turn.providerState : '';
    const text = await clean(turn.text);
    await this.#push({
      kind: 'assistant_turn',
      source: UNTRUSTED_SOURCE,
      text,
      labels,
      inherited: [...inherited],
      calls: calls.length > 0 ? calls : undefined,
      providerState: providerState || undefined,
    });
  }

  async #localResult({ exportId, callId, text, isError }: Wire.LocalResult, labels: string[]): Promise<void> {
    labelsOfExport(this.sealing.key, exportId);
    const { turn, name } =
      this.#openCall(callId) ?? fail('INVALID_REQUEST', 'the context has no unanswered call with that id');
    const { phase, phaseName, policy } = this.rules;
    const rules = phase.localTools.includes(name) ? policy.localTools[name] : undefined;
    if (!rules && !isError) {
      fail(
        'SOURCE_NOT_ALLOWED',
        `${quote(name)} is not a local tool of phase ${quote(phaseName)}; only an error can answer it`,
      );
    }
    await this.#result(name, rules ?? NO_RULES, { text, answers: { turn, call: callId, isError } }, labels);
  }

  #openCall(id: string): { turn: number; name: string } | undefined {
    const [turn, ...results] = this.context.exchangeWithCall(id) ?? [];
    if (this.#answered.has(id) || results.some(({ item }) => item.answers?.call === id)) return undefined;
    const name = turn?.item.calls?.find((call) => call.id === id)?.name;
    return turn && name ? { turn: turn.item.id, name } : this.#newCalls.get(id);
  }

  /** An error may echo what the model sent, so nothing in one is the tool's word. */
  async #result(
    tool: string,
    rules: ResultRules,
    result: Pick<Draft, 'text' | 'inherited'> & Required<Pick<Item, 'answers'>>,
    labels: string[],
  ): Promise<void> {
    this.#answered.add(result.answers.call);
    const kind = rules.visibility === 'held' ? 'tool_result_temp' : 'tool_result';
    const source = result.answers.isError ? UNTRUSTED_SOURCE : tool;
    await this.#text({ kind, source, labels: [...rules.labels, ...labels], ...result }, rules.fields);
  }

  async #text(draft: Draft, declared: ResultRules['fields'] = {}): Promise<void> {
    if (!draft.text.trim() && !draft.answers && !draft.attachments) fail('INVALID_REQUEST', 'the text is empty');
    assertItemSize(draft, this.rules);
    const { text, fields, inherited } = await labelText(draft.text, draft.source, declared, this.rules, this.sealing);
    await this.#push({ fields, ...draft, text, inherited: [...new Set([...(draft.inherited ?? []), ...inherited])] });
  }

  async #push(draft: Draft): Promise<void> {
    this.drafts.push({ tokens: await countTokens(draft, this.rules), ...draft, labels: [...new Set(draft.labels)] });
  }
}
