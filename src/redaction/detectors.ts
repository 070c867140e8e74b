import { fail, quote } from '../core/errors.js';
import { CREDENTIAL_LABEL } from '../core/source-kinds.js';
import { runInSlices, type Steps } from '../core/steps.js';
import { keepEscapesWhole, LayeredText } from './layers.js';
import { byPosition, mergeSpans, type Span } from './spans.js';

export interface DetectorRule {
  /** RE2 syntax. */
  readonly pattern: string;
  readonly label: string;
  readonly action: 'label' | 'seal';
}

export interface DetectorRules {
  readonly detectors: Readonly<Record<string, DetectorRule>>;
  readonly detectCredentials: boolean;
}

export type Detection = Span & Pick<DetectorRule, 'label' | 'action'>;

export interface Detectors {
  /** Sorted by start. Matches to seal never overlap each other; matches to label can overlap anything. */
  scan(text: string): Promise<Detection[]>;
}

/** For one detector in one text. */
export const MAX_MATCHES = 20_000;

interface Detector extends Pick<DetectorRule, 'label' | 'action'> {
  readonly name: string;
  find(text: string): Steps<Span[]>;
}

function* detect(detectors: readonly Detector[], text: string): Steps<Detection[]> {
  const layered = yield* LayeredText.of(text);
  const found: Detection[][] = [];
  for (const detector of detectors) {
    const { name, label, action } = detector;
    const placed: Detection[] = [];
    for (const [depth, reading] of layered.readings.entries()) {
      const spans = yield* detector.find(reading);
      if (spans.length > MAX_MATCHES) {
        fail('LIMIT_EXCEEDED', `the text has more than ${MAX_MATCHES} matches of the detector ${quote(name)}`);
      }
      for (const { start, end } of spans) placed.push(layered.place({ start, end, label, action }, depth));
    }
    if (placed.length) found.push(mergeSpans(yield* keepEscapesWhole(text, mergeSpans(placed))));
  }
  const all = found.flat();
  const sealed = mergeSpans(all.filter(({ action }) => action === 'seal'));
  return [...sealed, ...all.filter(({ action }) => action === 'label')].sort(byPosition);
}

/** Loads the libraries that these rules need, and no others. */
export async function loadDetectors(rules: DetectorRules): Promise<Detectors> {
  const detectors: Detector[] = [];
  if (rules.detectCredentials) {
    const { findCredentials } = await import('./credentials.js');
    detectors.push({ name: CREDENTIAL_LABEL, label: CREDENTIAL_LABEL, action: 'seal', find: findCredentials });
  }
  for (const [name, { pattern, label, action }] of Object.entries(rules.detectors)) {
    const compiled = new (await import('./pattern.js')).Pattern(pattern);
    detectors.push({ name, label, action, find: (text) => compiled.findAll(text, MAX_MATCHES + 1) });
  }
  return { scan: async (text) => (detectors.length ? runInSlices(detect(detectors, text)) : []) };
}
