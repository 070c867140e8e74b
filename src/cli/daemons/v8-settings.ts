import { setFlagsFromString } from 'node:v8';

/**
 * Left alone, V8 shrinks both generations in every pause, and collects all the time once work comes back. So little survives
 * a scavenge that waking other threads for it costs more than they save.
 */
const STEADY_HEAP = '--semi-space-growth-factor=16 --no-parallel-scavenge';

/**
 * A call runs through much code once, so Node 20 takes many thousands of calls to find it hot, and its shared helpers see
 * more than four shapes of object. Later versions have a quicker compiler for this, and lack the first flag.
 */
const EARLY_OPTIMIZATION = '--interrupt-budget=2000 --max-valid-polymorphic-map-count=10';

/** `heapGrowth` is the garbage that may pile up, in percent of the live heap. */
export function tuneV8(heapGrowth: number): void {
  setFlagsFromString(`--heap-growing-percent=${heapGrowth} ${STEADY_HEAP}`);
  if (process.versions.node.startsWith('20.')) setFlagsFromString(EARLY_OPTIMIZATION);
}
