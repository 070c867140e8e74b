import { z } from 'zod';
import { quote } from '../../core/errors.js';
import type { Injection } from '../policy.js';
import { Refusal, type Place } from './document.js';
import { toName, type ImportOptions } from './options.js';

/** The injections of the first of an operation's security requirements that can be met. */
export function injectionsFor(root: Place, operation: Place, url: string, options: ImportOptions): Injection[] {
  if (options.bearer) return [{ secret: toName(`${options.tool}-token`), as: 'bearer' }];
  const requirements = (operation.at('security').exists ? operation : root).at('security').items;
  let firstRefusal: Refusal | undefined;
  for (const requirement of requirements.filter((each) => each.keys.length > 0)) {
    try {
      return requirement.keys.map((name) => {
        const scheme = root.at('components').at('securitySchemes').at(name);
        if (!scheme.exists) requirement.refuse(`there is no security scheme ${quote(name)}`);
        const scopes = requirement.at(name).read(z.array(z.string()));
        return injectionOf(scheme.resolved(), { secret: toName(`${options.tool}-${name}`), scopes, url }, options);
      });
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      firstRefusal ??= error;
    }
  }
  if (firstRefusal) throw firstRefusal;
  return operation.refuse(
    'has no security scheme, and the gateway only makes calls that need a secret',
    'add --bearer if it takes a token',
  );
}

function injectionOf(
  scheme: Place,
  { secret, scopes, url }: { secret: string; scopes: string[]; url: string },
  { clientId }: ImportOptions,
): Injection {
  const type = scheme.at('type').text;
  if (type === 'mutualTLS') return { secret, as: 'clientCertificate' };
  if (type === 'apiKey') {
    const key = scheme.read(z.object({ name: z.string(), in: z.enum(['header', 'query', 'cookie']) }));
    if (key.in === 'cookie') return { secret, as: 'header', name: 'Cookie', prefix: `${key.name}=` };
    return key.in === 'header' ? { secret, as: 'header', name: key.name } : { secret, as: 'query', name: key.name };
  }
  const http = type === 'http' ? scheme.at('scheme').text?.toLowerCase() : undefined;
  if (http === 'bearer' || http === 'basic') return { secret, as: http };
  const tokenUrl = scheme.at('flows').at('clientCredentials').at('tokenUrl').text;
  if (type !== 'oauth2' || !tokenUrl) {
    return scheme.refuse(
      'is not a scheme that the gateway can use',
      'add --bearer if you keep a token for it as a secret',
    );
  }
  if (!clientId) return scheme.refuse('needs a client id', 'add --client-id');
  const absolute = URL.canParse(tokenUrl, url) ? new URL(tokenUrl, url).href : tokenUrl;
  return {
    secret,
    as: 'oauth2',
    tokenUrl: absolute,
    clientId,
    clientAuth: 'basic',
    scope: scopes.join(' ') || undefined,
  };
}
