import { array, bytes, i32, i64, packed, u32, u64, u8 } from "../layout.ts";
import { extensibleEvent } from "./structs.ts";

export const COUNTER_DIMENSION_MAX = 4;

const fixedDimension = packed({
  size: u64,
  underflow_index: u64,
  overflow_index: u64,
  has_underflow: u8,
  has_overflow: u8,
});
const fixedIndex = packed({ number_dimensions: u32, dimension_indexes: array(u64, COUNTER_DIMENSION_MAX) });
const fixedValue = packed({ value: i64, underflow: u8, overflow: u8 });

export const developmentCounterConf = packed({
  arithmetic: u32,
  bitness: u32,
  number_dimensions: u32,
  global_sum_step: i64,
  dimensions: array(fixedDimension, COUNTER_DIMENSION_MAX),
});

/** The counter structs of 2.13, which later releases keep with the prefix `old_`. */
export const fixed = {
  counter_dimension: fixedDimension,
  counter_conf: packed({ ...developmentCounterConf.members, coalesce_hits: u8, padding: bytes(67) }),
  counter_index: fixedIndex,
  counter_value: fixedValue,
  counter_read: packed({ index: fixedIndex, cpu: i32, value: fixedValue, padding: bytes(32) }),
  counter_aggregate: packed({ index: fixedIndex, value: fixedValue, padding: bytes(32) }),
  counter_clear: packed({ index: fixedIndex, padding: bytes(32) }),
};

const keyToken = packed({ len: u32, type: u32 });
const keyDimension = packed({ len: u32, key_type: u32 });
const dimensionArray = packed({ number_dimensions: u32, elem_len: u32, ptr: u64 });
const index = packed({ number_dimensions: u32, ptr: u64 });
const value = packed({ value: i64, flags: u32 });

/** The counter structs of 2.14 and later, which state their own length and point to their arrays. */
export const extensible = {
  key_token: keyToken,
  key_token_string: packed({ parent: keyToken, string_len: u32 }),
  counter_map_descriptor: packed({
    len: u32,
    descriptor_index: u64,
    dimension: u32,
    user_token: u64,
    key_string: u64,
    key_string_len: u32,
    array_indexes: u64,
    array_indexes_len: u32,
  }),
  counter_key_dimension: keyDimension,
  counter_key_dimension_tokens: packed({ parent: keyDimension, nr_key_tokens: u32 }),
  counter_event: packed({ len: u32, action: u32, event: extensibleEvent, number_key_dimensions: u32 }),
  counter_dimension: packed({ key_type: u32, flags: u32, size: u64, underflow_index: u64, overflow_index: u64 }),
  counter_dimension_array: dimensionArray,
  counter_conf: packed({
    len: u32,
    flags: u32,
    arithmetic: u32,
    bitness: u32,
    global_sum_step: i64,
    dimension_array: dimensionArray,
  }),
  counter_index: index,
  counter_value: value,
};

/** In a default build, only from 2.16 on. */
export const extensibleReads = {
  counter_read: packed({ len: u32, index, cpu: i32, value }),
  counter_aggregate: packed({ len: u32, index, value }),
  counter_clear: packed({ len: u32, index }),
};
