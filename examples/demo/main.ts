// `npm run demo`, or `npm run demo -- --production`. It exits with 1 if any of its claims is false.
import { parseArgs } from 'node:util';
import { conclude } from './report.js';
import { startStage } from './stage.js';
import { tellStory } from './story.js';

function readFlags() {
  try {
    return parseArgs({ options: { production: { type: 'boolean', default: false } } }).values;
  } catch (error) {
    console.error(`${(error as Error).message}\nusage: npm run demo [-- --production]`);
    return process.exit(2);
  }
}

// Exiting runs the handlers that end the daemons and remove their folders.
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => process.exit(1));

const stage = await startStage(readFlags().production);
await tellStory(stage).finally(stage.stop);
process.exitCode = conclude() ? 0 : 1;
