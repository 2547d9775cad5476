//! The specs that tests run on, and items of them.

use ndtable_tensors::data::columns::InputColumn;
use ndtable_tensors::data::record::{Field, Record};
use ndtable_tensors::{Buffer, DType, Elements, OwnedElements, PackedStrings, Spec};

/// One key form for each path through the engine.
pub fn key_specs() -> Vec<Spec> {
    use DType::*;
    let plain = specs(&[
        (Int64, &[]),
        (Int16, &[]),
        (Int32, &[3]),
        (Int64, &[3]),
        (Int32, &[9]),
        (Bytes, &[]),
        (Text, &[2]),
    ]);
    let record = |dtypes: [DType; 2]| {
        let fields = dtypes.map(|dtype| Field { name: dtype.to_string(), dtype });
        Spec::of_record(Record::new(fields.into()).unwrap())
    };
    [plain, vec![record([Int16, DatetimeS]), record([Text, UInt16])]].concat()
}

/// One value form for each place where a value lies.
pub fn value_specs() -> Vec<Spec> {
    specs(&[(DType::Int64, &[]), (DType::Int64, &[9]), (DType::Bytes, &[]), (DType::Text, &[3])])
}

fn specs(forms: &[(DType, &[usize])]) -> Vec<Spec> {
    forms.iter().map(|&(dtype, shape)| Spec::new(dtype, shape.to_vec()).unwrap()).collect()
}

/// An item of `spec` that differs for each of `numbers`. Its strings are short and long.
pub fn items(spec: &Spec, numbers: &[u16]) -> OwnedElements {
    if let Some(record) = spec.record() {
        let fields = record.fields().iter();
        let fields: Vec<_> =
            fields.map(|field| (field.dtype, items(&Spec::scalar(field.dtype), numbers))).collect();
        let columns =
            fields.iter().map(|(dtype, own)| InputColumn::new(*dtype, own.view(), None).unwrap());
        return record.encode(numbers.len(), &columns.collect::<Vec<_>>()).unwrap();
    }
    let elements = numbers.iter().flat_map(|&number| std::iter::repeat_n(number, spec.count()));
    if spec.dtype().is_string() {
        let strings: Vec<_> =
            elements.map(|n| format!("{n:0width$}", width = usize::from(n % 5) * 9)).collect();
        let packed = PackedStrings::collect(strings.len(), || strings.iter().map(String::as_bytes));
        return OwnedElements::Strings(packed.unwrap());
    }
    let bytes =
        elements.flat_map(|n| u64::from(n).to_le_bytes().into_iter().take(spec.dtype().size()));
    OwnedElements::Numbers(Buffer::copy_of(&bytes.collect::<Vec<_>>()).unwrap())
}

/// `elements` in a form that can be compared.
pub fn contents(elements: &OwnedElements) -> Vec<&[u8]> {
    match elements.view() {
        Elements::Numbers(bytes) => vec![bytes],
        Elements::Strings(strings) => strings.iter().map(|string| string.bytes()).collect(),
    }
}
