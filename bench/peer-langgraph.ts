// The peer for `turn`. It has a process of its own, since its garbage and its promise hooks would slow every other client.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import type { Sampler } from './measure.js';
import type { Services } from './services.js';

export async function startLangGraphPeer({ postgres }: Services) {
  const agent = fork(new URL('langgraph-agent.ts', import.meta.url), [await postgres.createDatabase()]);
  agent.once('exit', (code) => code === 0 || agent.emit('error', new Error(`the LangGraph agent ended with ${code}`)));
  await once(agent, 'message');
  return {
    conversation:
      (window: number): Sampler =>
      async (count) => {
        agent.send({ window, count });
        return (await once(agent, 'message'))[0];
      },
    stop: () => agent.disconnect(),
  };
}
