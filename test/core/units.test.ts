import assert from 'node:assert/strict';
import { checkShape } from '../../src/core/problems.js';
import { byteSize, duration, formatByteSize, formatDuration } from '../../src/core/units.js';

describe('units', () => {
  it('reads durations', () => {
    const read = ['500ms', '90s', '15m', '1h30m', '1h 30m', '1.5h', '7d'].map((text) => duration.parse(text));
    assert.deepEqual(read, [500, 90_000, 900_000, 5_400_000, 5_400_000, 5_400_000, 604_800_000]);
  });

  it('refuses a bare number as a duration, and says what to write', () => {
    for (const input of [30, '30']) {
      assert.deepEqual(checkShape(duration, input), {
        ok: false,
        problems: [
          { path: [], message: '30 has no unit', suggestion: 'write 30s for seconds or 30ms for milliseconds' },
        ],
      });
    }
  });

  it('reads sizes', () => {
    const read = [4096, '4096', '64KiB', '64 KiB', '1.5MiB', '5MB', '10B'].map((input) => byteSize.parse(input));
    assert.deepEqual(read, [4096, 4096, 65_536, 65_536, 1_572_864, 5_000_000, 10]);
  });

  it('refuses what could be read in two ways', () => {
    for (const text of ['1M', '1h30', '-5s', '1,5h', '1.500s', '', '99999d', true]) {
      assert.equal(duration.safeParse(text).success, false, String(text));
    }
    for (const text of ['64K', '64KB', '1Mb', 1.5, -1, '1,024', '1.024', '']) {
      assert.equal(byteSize.safeParse(text).success, false, String(text));
    }
  });

  it('writes what it can read back', () => {
    for (const amount of [1, 1500, 65_536, 5_400_000, 86_400_000]) {
      assert.equal(duration.parse(formatDuration(amount)), amount);
      assert.equal(byteSize.parse(formatByteSize(amount)), amount);
    }
  });
});
