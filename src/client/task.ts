import { randomId } from '../core/digest.js';
import { fail, hasReason, type PhaselockError } from '../core/errors.js';
import type * as Wire from '../gen/phaselock/v1/sidecar.js';
import type { CallOptions } from '../rpc/client.js';
import { answer, errorAnswer, type Answer } from './answering.js';
import { Handles } from './handles.js';
import { invoke, type Invoker } from './invoking.js';
import { retrying, type Cancellable, type Deadlines, type SidecarCalls } from './sidecar.js';
import type { LocalTools } from './tools.js';
import { passed } from './transitions.js';
import { viewOf, type Model, type Turn, type View } from './view.js';

const DEFAULT_MAX_TURNS = 50;

export type Entry = Wire.DeepPartial<Wire.Entry>;

export interface AppendOptions extends Cancellable {
  /** A repeat with the same id adds nothing, even from another process. The default is random. */
  readonly requestId?: string;
}

export interface UserOptions extends AppendOptions {
  /** Images and files, of the media types that the policy allows. */
  readonly attachments?: readonly { mediaType: string; data: Buffer; name?: string }[];
  readonly labels?: readonly string[];
}

export interface TransitionOptions extends AppendOptions {
  /** Knowledge to carry over, where the edge allows it. */
  readonly summary?: string;
}

export interface EdgeOptions extends TransitionOptions {
  /** The summary is the model's last answer. An agent that replaces this one can ask again without knowing it. */
  readonly summaryFromLastTurn?: boolean;
  /** How long to wait for approval before APPROVAL_PENDING is thrown. There is no limit by default. */
  readonly approvalMs?: number;
}

/** One task, through its ticket. Every method throws a PhaselockError on anything but PASS. */
export class Task {
  /** The last export, which the next one is asked for against. */
  #last: View | undefined;
  #handles = new Handles(0);
  /** Whether the task may have grants that `#last` does not list. */
  #grantsInDoubt = false;

  constructor(
    /** The sidecar's methods as they are on the wire, with this task's ticket. */
    readonly raw: SidecarCalls,
    private readonly deadlines: Deadlines,
    private readonly localTools: LocalTools,
  ) {}

  /** What the model may see now. */
  async view({ signal }: Cancellable = {}): Promise<View> {
    const since = this.#last;
    const attempt = () => this.raw.export({ sinceExportId: since?.exportId }, { signal });
    return this.#take(await this.#retrying(attempt, signal), since);
  }

  /** Adds entries, all or none, and returns the view that follows, in one round trip. */
  async append(entries: readonly Entry[], options: AppendOptions = {}): Promise<View> {
    const since = this.#last;
    const response = await this.#append(entries, options, { sinceExportId: since?.exportId });
    return this.#take(response.export ?? fail('INTERNAL', 'the append came without its export'), since);
  }

  user(text: string, { attachments = [], labels = [], ...options }: UserOptions = {}): Promise<View> {
    return this.append([{ user: { text, attachments: [...attachments] }, labels: [...labels] }], options);
  }

  /** Records the turn with which the model answered `view`, runs its calls in parallel, and returns the next view. */
  async respond(view: View, turn: Turn, { signal }: Cancellable = {}): Promise<View> {
    const { text, providerState, toolCalls = [] } = turn;
    if (!text && toolCalls.length === 0) return view;
    const entry = { assistant: { exportId: view.exportId, text, providerState, toolCalls: [...toolCalls] } };
    if (toolCalls.length === 0) return this.append([entry], { signal });
    await this.#append([entry], { signal });
    return this.#answer(view, toolCalls, false, signal);
  }

  /** Answers the calls that an interrupted turn left open. An operation that has run gives its recorded result. */
  async resume(view?: View, { signal }: Cancellable = {}): Promise<View> {
    view ??= await this.view({ signal });
    return view.unansweredCalls.length > 0 ? this.#answer(view, view.unansweredCalls, true, signal) : view;
  }

  /** Adds the user's text, if any, and lets the model work until it answers without a call. Returns that answer. */
  async run(model: Model, text?: string, options: UserOptions & { readonly maxTurns?: number } = {}): Promise<string> {
    const { maxTurns = DEFAULT_MAX_TURNS, signal } = options;
    let view = await (text === undefined ? this.view({ signal }) : this.user(text, options));
    for (let turns = 0; turns < maxTurns; turns++) {
      view = await this.resume(view, { signal });
      // A model that is not shown its own call would make it again.
      if (view.unansweredCalls.length > 0) fail('CONTEXT_FULL', "a call's result could not be added to the context");
      const turn = await model(view, { signal });
      view = await this.respond(view, turn, { signal });
      if (!turn.toolCalls?.length) return turn.text ?? '';
    }
    return fail('LIMIT_EXCEEDED', `the model was still calling tools after ${maxTurns} turns`);
  }

  /** Calls an operation for the agent's own code. The call and its result are appended, and a refusal is thrown. */
  async call(
    name: string,
    args: string | object = {},
    { callId: id = `call_${randomId()}`, signal }: Cancellable & { readonly callId?: string } = {},
  ): Promise<Wire.InvokeResponse> {
    const view = this.#last && !this.#grantsInDoubt ? this.#last : await this.view({ signal });
    const argumentsJson = typeof args === 'string' ? args : JSON.stringify(args);
    try {
      const response = await invoke(this.#invoker(view, signal), { id, name, argumentsJson });
      this.#grantsInDoubt ||= response.handles.some(({ grant }) => !view.grants.some((known) => known.name === grant));
      return response;
    } catch (error) {
      this.#grantsInDoubt = true;
      throw error;
    }
  }

  /** Seals a value into an empty slot that the policy declares. It is not repeated. */
  async put(grant: string, value: string, { signal }: Cancellable = {}): Promise<void> {
    this.#grantsInDoubt = true;
    await this.raw.put({ grant, value }, { signal });
  }

  /** Takes an edge. If it is not the agent's own, this asks for approval and waits; a denial is EDGE_DENIED. */
  requestEdge(toPhase: string, options: EdgeOptions = {}): Promise<Wire.TransitionResult> {
    const { summary, summaryFromLastTurn, approvalMs = Infinity } = options;
    const request = { toPhase, summary, summaryFromLastTurn };
    const until = performance.now() + approvalMs;
    const waiting = () => (performance.now() < until ? Infinity : 0);
    return this.#move((requestId, call) => this.raw.requestEdge({ ...request, requestId }, call), options, waiting);
  }

  /** Takes the edge for which the orchestrator issued this token. */
  apply(token: string, { summary, ...options }: TransitionOptions = {}): Promise<Wire.TransitionResult> {
    return this.#move((requestId, call) => this.raw.apply({ token, summary, requestId }, call), options);
  }

  /** Starts the conversation afresh, with the orchestrator's reset token. */
  reset(token: string, options: AppendOptions = {}): Promise<Wire.TransitionResult> {
    return this.#move((requestId, call) => this.raw.reset({ token, requestId }, call), options);
  }

  /** The task's phase, state and size. It works while a transition is pending. */
  describe({ signal }: Cancellable = {}): Promise<Wire.DescribeResponse> {
    return this.#retrying(() => this.raw.describe({}, { signal }), signal);
  }

  /** Ends the task and deletes its context. Returns the signed proof. */
  async close({ signal }: Cancellable = {}): Promise<string> {
    this.#last = undefined;
    return (await this.#retrying(() => this.raw.close({}, { signal }), signal)).receipt;
  }

  #retrying<T>(attempt: () => Promise<T>, signal: AbortSignal | undefined): Promise<T> {
    return retrying(attempt, () => this.deadlines.retryMs, signal);
  }

  #append(entries: readonly Entry[], options: AppendOptions, exported?: Partial<Wire.ExportRequest>) {
    const { requestId = randomId(), signal } = options;
    const request = { entries: [...entries], requestId, export: exported };
    return this.#retrying(() => this.raw.append(request, { signal }), signal);
  }

  #take(response: Wire.ExportResponse, since: View | undefined): View {
    if (response.epoch !== this.#handles.epoch) this.#handles = new Handles(response.epoch);
    this.#handles.add(response.handles);
    this.#grantsInDoubt = false;
    return (this.#last = viewOf(response, since, this.localTools));
  }

  #invoker(view: View, signal: AbortSignal | undefined): Invoker {
    const handles = this.#handles.epoch === view.epoch ? this.#handles : new Handles(view.epoch);
    return { raw: this.raw, deadlines: this.deadlines, handles, view, signal };
  }

  /** What has been found out is appended even if another call throws. */
  async #answer(view: View, calls: readonly Wire.ToolCall[], mayHaveRun: boolean, signal?: AbortSignal): Promise<View> {
    const invoker = this.#invoker(view, signal);
    const outcomes = await Promise.allSettled(calls.map((call) => answer(invoker, this.localTools, call, mayHaveRun)));
    const answers = outcomes.flatMap((outcome) => (outcome.status === 'fulfilled' && outcome.value) || []);
    const failure = outcomes.find((outcome) => outcome.status === 'rejected');
    const next = answers.length > 0 ? this.#appendAnswers(view, answers, signal) : undefined;
    if (!failure) return next ?? this.view({ signal });
    await next?.catch(() => undefined);
    throw failure.reason;
  }

  /** A result that cannot fit gives way to an error that says so, and the others are kept. */
  async #appendAnswers(view: View, answers: readonly Answer[], signal?: AbortSignal): Promise<View> {
    const append = (some: readonly Answer[]) =>
      this.append(
        some.map((each) => ({ localResult: { ...each, exportId: view.exportId } })),
        { signal },
      );
    try {
      return await append(answers);
    } catch (error) {
      const [first, ...rest] = answers;
      if (!first || !hasReason(error, 'LIMIT_EXCEEDED', 'CONTEXT_FULL')) throw error;
      if (rest.length === 0)
        return append([errorAnswer(first.callId, 'The call finished, but its result is too large.')]);
      let next = view;
      for (const each of answers) next = await this.#appendAnswers(view, [each], signal);
      return next;
    }
  }

  async #move(
    send: (requestId: string, options: CallOptions) => Promise<{ result?: Wire.TransitionResult }>,
    { requestId = randomId(), signal }: AppendOptions,
    waitForApproval = () => 0,
  ): Promise<Wire.TransitionResult> {
    const { longTimeoutMs: timeoutMs, retryMs } = this.deadlines;
    const patience = ({ reason }: PhaselockError) => (reason === 'APPROVAL_PENDING' ? waitForApproval() : retryMs);
    try {
      return await retrying(async () => passed(await send(requestId, { timeoutMs, signal })), patience, signal);
    } finally {
      this.#last = undefined;
    }
  }
}
