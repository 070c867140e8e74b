// Secrets, tools and what their operations refer to.
import { X509Certificate } from 'node:crypto';
import { isLoopback } from '../../core/address.js';
import { quote } from '../../core/errors.js';
import type { Path } from '../../core/problems.js';
import { isSourceKind } from '../../core/source-kinds.js';
import type { ToolEntry } from '../file/tools.js';
import { createAjv } from '../json-schema.js';
import type { Injection } from '../policy.js';
import { checkArguments } from './arguments.js';
import { checkResultRules } from './context.js';
import { checkRequest, climbs } from './requests.js';
import type { Review } from './review.js';

export function checkSecrets(review: Review): void {
  for (const [name, source] of Object.entries(review.policy.secrets)) {
    if (source.from !== 'manager') continue;
    const segments = source.path.replaceAll('{tenant}', 'tenant').split('/');
    if (segments.every((segment) => /^[\w.@+=-]+$/.test(segment) && !/^\.+$/.test(segment))) continue;
    review.report(
      ['secrets', name, 'path'],
      'must be a relative path that cannot climb',
      'join names of letters, digits, _.@+=- and {tenant} with /',
    );
  }
}

export function checkTools(review: Review): void {
  const { policy, file } = review;
  const ajv = createAjv();
  for (const [toolName, tool] of Object.entries(file.tools)) {
    const toolPath = ['tools', toolName];
    checkUrl(review, [...toolPath, 'url'], tool.url, tool);
    if (tool.ca !== undefined && !isCertificates(tool.ca)) {
      review.report([...toolPath, 'ca'], 'must be PEM certificates and nothing else', 'paste them after "ca: |"');
    }
    checkInjections(review, toolPath, tool.inject, tool);

    for (const [name, entry] of Object.entries(tool.operations)) {
      const path = [...toolPath, 'operations', name];
      const operation = policy.operations[name];
      if (operation?.tool !== toolName) {
        review.report(path, `the tool ${quote(operation?.tool ?? '')} has an operation of this name too`, 'rename one');
        continue;
      }
      checkCallableName(review, path, name);
      checkInjections(review, path, entry.inject, tool);
      if (operation.inject.length === 0) {
        review.report(
          path,
          'injects no secret',
          'add inject here or to the tool; a call that needs none is a local tool',
        );
      }
      checkResultRules(review, [...path, 'result'], operation.result);
      for (const [pointer, grant] of Object.entries(operation.result.capture)) {
        review.grantFrom([...path, 'result', 'capture', pointer], grant, 'capture');
      }
      if (checkArguments(review, [...path, 'arguments'], operation.arguments, ajv)) {
        checkRequest(review, { path, toolPath, tool, entry, operation });
      }
    }
  }
  for (const [name, rules] of Object.entries(policy.localTools)) {
    const path = ['localTools', name];
    if (policy.operations[name]) review.report(path, 'an operation has this name too', 'rename one');
    checkCallableName(review, path, name);
    checkResultRules(review, path, rules);
  }
}

/** `demoteFrom` lists tools and source kinds side by side. */
function checkCallableName(review: Review, path: Path, name: string): void {
  if (isSourceKind(name)) review.report(path, 'is the name of a source kind', 'choose another');
}

function checkInjections(review: Review, owner: Path, injections: readonly Injection[], tool: ToolEntry): void {
  injections.forEach((injection, index) => {
    const path = [...owner, 'inject', index];
    review.find([...path, 'secret'], injection.secret, 'secret', review.policy.secrets);
    if (injection.as === 'oauth2') checkUrl(review, [...path, 'tokenUrl'], injection.tokenUrl, tool);
    if (injection.as === 'clientCertificate' && !/^https:/i.test(tool.url)) {
      review.report(path, 'a client certificate needs an https:// URL');
    }
  });
}

/** Looks at the text as well as the parsed URL, since parsing forgives and rewrites much. */
function checkUrl(review: Review, path: Path, text: string, { allowPlaintext }: ToolEntry): void {
  if (!/^https?:\/\/[^/]/i.test(text) || /[\s\\{}\p{C}]/u.test(text) || !URL.canParse(text)) {
    return review.report(path, 'is not an HTTP URL', 'write it like https://api.example.com/v1');
  }
  const url = new URL(text);
  if (/^[^/]*\/\/[^/]*@/.test(text)) review.report(path, 'holds a user name or password', 'inject it "as: basic"');
  if (/[?#]/.test(text)) review.report(path, 'has a query or fragment', 'inject a key "as: query", or use an argument');
  if (climbs(text)) review.report(path, 'has a . or .. segment');
  if (url.protocol === 'http:' && !allowPlaintext && !isLoopback(url.hostname.replace(/^\[|\]$/g, ''))) {
    review.report(path, 'would send secrets in plain text', 'use https://, or set allowPlaintext on the tool');
  }
}

function isCertificates(pem: string): boolean {
  const blocks = pem.split(/(?=-----BEGIN )/).filter((block) => block.startsWith('-----BEGIN '));
  try {
    return blocks.map((block) => new X509Certificate(block)).length > 0;
  } catch {
    return false;
  }
}
