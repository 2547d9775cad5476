//! The gradients that ranks send each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use ndtable_tensors::{Buffer, DType, Error, OwnedItems, Spec};

use super::samples::{contents, items, key_specs};
use crate::embedding::schema_of;
use crate::engine::Zones;
use crate::exchange::{Numbered, average, checksum, pack};
use crate::schema::{ColumnId, Schema};
use crate::{DistinctKeys, SparseGradient};

fn gradient(schema: &Arc<Schema>, numbers: &[u16], sums: &[f32]) -> SparseGradient {
    let items = OwnedItems { len: numbers.len(), elements: items(schema.key(), numbers) };
    let keys = DistinctKeys {
        schema: schema.clone(),
        items,
        zones: Zones::default(),
        hints: Default::default(),
        starts: Default::default(),
    };
    SparseGradient::new(keys.into(), bytemuck::cast_slice(sums)).unwrap()
}

fn message(number: u64, read_zeros: bool, gradient: &SparseGradient) -> Buffer<u8> {
    pack(&[Numbered { number, read_zeros, gradient }]).unwrap()
}

#[test]
fn the_mean_is_of_the_sum_in_rank_order() {
    for key in key_specs() {
        let schema = Arc::new(schema_of(&key, 1, 0).unwrap());
        let parts = [
            message(7, false, &gradient(&schema, &[3, 1], &[1e8, 4.0])),
            message(7, true, &gradient(&schema, &[2, 3], &[8.0, 1.0])),
            Buffer::default(),
            message(7, false, &gradient(&schema, &[3], &[-1e8])),
        ];
        let messages: Vec<_> = parts.iter().map(|part| &part[..]).collect();
        let means = average(&messages, &[(5, schema.clone()), (7, schema)].into()).unwrap();
        let [Numbered { number: 7, read_zeros: true, gradient }] = &means[..] else { panic!() };
        assert_eq!(gradient.sums(), [0.0, 1.0, 2.0]);
        let keys = &gradient.keys().items.elements;
        assert_eq!(contents(keys), contents(&items(&key, &[3, 1, 2])));
    }
}

#[test]
fn a_message_that_is_cut_is_refused_and_none_that_is_changed_panics() {
    for key in [key_specs(), vec![Spec::scalar(DType::DatetimeS)]].concat() {
        let schema = Arc::new(schema_of(&key, 2, 0).unwrap());
        let whole = message(0, false, &gradient(&schema, &[1, 2, 3], &[1.0; 6]));
        let schemas = BTreeMap::from([(0, schema)]);
        for at in 0..whole.len() {
            let cut = average(&[&whole, &whole[..at]], &schemas);
            assert_eq!(matches!(cut, Err(Error::DataLoss(_))), at > 0);
            for byte in [0, 1, 2, 0x80, 0xff] {
                let mut changed = whole.to_vec();
                changed[at] = byte;
                for mean in average(&[&whole, &changed], &schemas).iter().flatten() {
                    let keys = mean.gradient.keys().view();
                    assert_eq!(mean.gradient.sums().len(), 2 * keys.len);
                    keys.check_storable(&schemas[&0][ColumnId::KEY]).unwrap();
                }
            }
        }
    }
}

#[test]
fn the_checksum_covers_the_keys_and_the_sums() {
    let schema = Arc::new(schema_of(&Spec::scalar(DType::Text), 1, 0).unwrap());
    let of = |numbers: &[u16], sums: &[f32]| checksum(&gradient(&schema, numbers, sums));
    assert_eq!(of(&[1, 2], &[1.0, 2.0]), of(&[1, 2], &[1.0, 2.0]));
    assert_ne!(of(&[1, 2], &[1.0, 2.0]), of(&[1, 3], &[1.0, 2.0]));
    assert_ne!(of(&[1, 2], &[1.0, 2.0]), of(&[1, 2], &[2.0, 1.0]));
}
