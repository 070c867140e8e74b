// `phaselock/client`. Nothing that it imports is server code or a native module.
export { hasReason, PhaselockError, UsageError } from '../core/errors.js';
export type { Reason } from '../core/reasons.js';
export { Outcome, type Grant, type Task as TaskState } from '../gen/phaselock/v1/common.js';
export { Role, type Message, type ToolCall, type TransitionResult } from '../gen/phaselock/v1/sidecar.js';
export { connect, type ConnectOptions, type Phaselock } from './agent.js';
export { connectOrchestrator, type Orchestrator, type OrchestratorOptions } from './orchestrator.js';
export type { Task } from './task.js';
export type { LocalTool, ToolDefinition } from './tools.js';
export { TransitionError } from './transitions.js';
export type { Model, Turn, View } from './view.js';
