import { parseYaml } from '../../src/core/yaml-file.js';
import { compilePolicy } from '../../src/policy/compile.js';
import { starterPolicy } from '../../src/policy/starter.js';

export const STARTER = await starterPolicy();

/** A fresh copy of the starter's data, on the tokenizer that loads no tables, after `edit`. */
export function starterWith(edit: (file: any) => unknown = () => {}): any {
  const file: any = structuredClone(parseYaml(STARTER, 'starter').value);
  file.context.tokenizer = 'utf8_bytes';
  edit(file);
  return file;
}

export const compileText = async (text: string) => compilePolicy(parseYaml(text, 'policy.yaml'));
export const compileStarter = (edit?: (file: any) => unknown) =>
  compileText(JSON.stringify(starterWith(edit), null, 1));
