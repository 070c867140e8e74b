import { CREDENTIAL_LABEL } from '../core/source-kinds.js';
import { keepEscapesWhole } from './escapes.js';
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

export async function loadDetectors(rules: DetectorRules): Promise<Detectors> {
  const credentials = rules.detectCredentials ? await import('./credentials.js') : undefined;
  const patterns = await Promise.all(
    Object.values(rules.detectors).map(async (rule) => ({
      ...rule,
      compiled: (await import('re2js')).RE2JS.compile(rule.pattern),
    })),
  );
  return {
    async scan(text) {
      const found: Detection[] = (credentials?.findCredentials(text) ?? []).map((span) => ({
        ...span,
        label: CREDENTIAL_LABEL,
        action: 'seal',
      }));
      for (const { compiled, label, action } of patterns) {
        for (const matcher = compiled.matcher(text); matcher.find();) {
          if (matcher.end() > matcher.start())
            found.push({ start: matcher.start(), end: matcher.end(), label, action });
        }
      }
      const whole = keepEscapesWhole(text, found);
      const sealed = mergeSpans(whole.filter(({ action }) => action === 'seal'));
      return [...sealed, ...whole.filter(({ action }) => action === 'label')].sort(byPosition);
    },
  };
}
