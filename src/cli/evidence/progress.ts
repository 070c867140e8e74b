/** Tells standard error how far a long job has come. A job that ends before the first interval stays silent. */
export function progress(noun: string): (count: number) => void {
  const intervalMs = process.stderr.isTTY ? 1000 : 10_000;
  let shownAt = performance.now();
  return (count) => {
    if (performance.now() - shownAt < intervalMs) return;
    shownAt = performance.now();
    console.error(`${count} ${noun} so far`);
  };
}
