// `phaselock/langgraph`. The conversation stays in Phaselock, and the graph's state says only where it stands: a
// checkpoint outlives every demotion and reset.
import { Annotation, isGraphBubbleUp, type LangGraphRunnableConfig } from '@langchain/langgraph';
import { fail, PhaselockError, UsageError } from '../../core/errors.js';
import type { EdgeOptions, Task } from '../task.js';
import type { Model } from '../view.js';

export { langchainModel } from './langchain.js';

/** All that a checkpoint holds of a task. */
export interface Reference {
  readonly phase: string;
  readonly epoch: number;
  readonly revision: number;
}

/** A graph's state, or with `...PhaselockState.spec` a part of it. */
export const PhaselockState = Annotation.Root({ phaselock: Annotation<Reference | undefined> });

interface State {
  readonly phaselock?: Reference;
}

export type Node = (state: State, config: LangGraphRunnableConfig) => Promise<{ phaselock: Reference }>;

/** Not `configurable`, whose values may be copied into a checkpoint's metadata. */
function taskOf({ context }: LangGraphRunnableConfig): Task {
  const task = context?.['task'] as Task | undefined;
  if (!task) throw new UsageError('give the graph its task: graph.invoke({}, { context: { task } })');
  return task;
}

async function referenceTo(task: Task, signal: AbortSignal | undefined): Promise<Reference> {
  const { phase, epoch, revision } =
    (await task.describe({ signal })).task ?? fail('INTERNAL', 'no task was described');
  return { phase, epoch, revision };
}

/** A failed node's message is saved with the checkpoint, and a provider's error may quote the conversation. */
function withoutContent(cause: unknown): never {
  if (cause instanceof PhaselockError || cause instanceof UsageError || isGraphBubbleUp(cause)) throw cause;
  throw new Error("the model's call failed: see this error's cause", { cause });
}

/** Lets the model work in the present phase until it answers without a call. It resumes a turn that was cut off. */
export const agentNode =
  (model: Model, { maxTurns }: { readonly maxTurns?: number } = {}): Node =>
  async (_state, config) => {
    const [task, { signal }] = [taskOf(config), config];
    await task.run(model, undefined, { maxTurns, signal }).catch(withoutContent);
    return { phaselock: await referenceTo(task, signal) };
  };

/** Takes an edge, waiting for approval where that is needed. Run again from its checkpoint, it takes no second edge. */
export const edgeNode =
  (toPhase: string, options: Pick<EdgeOptions, 'summaryFromLastTurn' | 'approvalMs'> = {}): Node =>
  async ({ phaselock }, config) => {
    const [task, { signal }] = [taskOf(config), config];
    const requestId = phaselock && `edge-${phaselock.epoch}-${toPhase}`;
    const { phase, epoch, committedRevision } = await task.requestEdge(toPhase, { ...options, requestId, signal });
    return { phaselock: { phase, epoch, revision: committedRevision } };
  };
