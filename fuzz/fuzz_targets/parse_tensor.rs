//! Any bytes as a `TensorProto`. What parses must survive a round trip.
#![no_main]

use ndtable_tensors::ops::proto::{Parsed, parse, serialize};

const MAX_BYTES: usize = 1 << 16;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let write =
        |tensor: Parsed| serialize(tensor.dtype, &tensor.shape, tensor.elements.view()).unwrap();
    if let Ok(once) = parse(bytes, None, MAX_BYTES).map(write) {
        assert_eq!(*once, *write(parse(&once, None, MAX_BYTES).unwrap()));
    }
});
