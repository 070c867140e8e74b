// Mocha's usual output, with the totals also written to the file that the option `counts` names.
const { writeFileSync } = require('node:fs');
const { reporters } = require('mocha');

module.exports = class extends reporters.Spec {
  constructor(runner, options) {
    super(runner, options);
    runner.once('end', () => writeFileSync(options.reporterOption.counts, JSON.stringify(runner.stats)));
  }
};
