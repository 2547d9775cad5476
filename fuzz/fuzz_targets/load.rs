//! Any bytes, loaded and mapped unverified, then read in every way and by every kernel.
#![no_main]

use std::io::{Cursor, Write};

use ndtable_tables::stored::{self, Input, Loaded, Verify};
use ndtable_tables::{AnyTable, Keys, OnMissing, Operand, Optimizer, Table};
use ndtable_tensors::{Elements, Items, MappedFile, Result, Thresholds};

fn decode(table: &AnyTable, keys: Items) -> Result<()> {
    let Some(record) = table.schema().key().record() else { return Ok(()) };
    (0..record.fields().len()).try_for_each(|rank| record.decode(keys, rank).map(drop))
}

fn read_everything(table: &AnyTable) -> Result<()> {
    match table {
        AnyTable::Index(index) => {
            let (keys, mut ids) = index.export()?;
            let default = Operand::Shared(Elements::Numbers(&[0; 8]));
            decode(table, keys.view())?;
            index.lookup(Keys::plain(keys.view()), default, &mut ids, None::<&mut [u8]>)
        }
        AnyTable::EmbeddingTable(table) => {
            let (keys, vectors) = table.export()?;
            let (keys, mut out) =
                (Keys::plain(keys.view()), vec![0u8; vectors.elements.view().byte_len()]);
            table.lookup_grouped(keys, None, OnMissing::InitialVector, &mut out).map(drop)
        }
        AnyTable::HashTable(table) => {
            let (keys, values) = table.export(0..table.len())?;
            let (keys, found) = (Keys::plain(keys.view()), &mut vec![0u8; keys.len][..]);
            match values.elements.view() {
                Elements::Strings(_) => table.lookup_strings(keys, None, Some(found)).map(drop),
                Elements::Numbers(values) => {
                    table.lookup_numbers(keys, None, &mut values.to_vec(), Some(found))
                }
            }
        }
    }
}

fn train(table: &mut AnyTable) {
    if let AnyTable::EmbeddingTable(table) = table {
        let (keys, vectors) = table.export().expect("a table that was built can be exported");
        let (keys, gradients) = (Keys::plain(keys.view()), vectors.elements.view().numbers());
        let adam = Optimizer::Adam { lr: 0.1, betas: [0.9, 0.999], eps: 1e-8, weight_decay: 0.1 };
        // The first keeps the file's state, if that is Adam's. Either may pass `max_rows`.
        for optimizer in [adam, Optimizer::Sgd { lr: 0.1, weight_decay: 0.0 }] {
            let _ = table.update(keys, None, gradients, &optimizer);
        }
        table.check_invariants();
    }
}

fn save(loaded: &Loaded) -> Result<Vec<u8>> {
    let tables: Vec<&dyn Table> = loaded.tables.iter().map(|table| &**table).collect();
    let mut saved = Cursor::new(Vec::new());
    stored::save(&loaded.features, &tables, None, &mut saved).map(|()| saved.into_inner())
}

fn load_and_save(bytes: &[u8]) {
    let Ok(mut loaded) = stored::load(Input::Memory(bytes), Verify::Header) else { return };
    for table in &mut loaded.tables {
        table.check_invariants();
        train(table);
        read_everything(table).expect("a table that was built can be read");
    }
    let saved = save(&loaded).expect("and saved");
    let again = stored::load(Input::Memory(&saved), Verify::Everything).expect("and loaded again");
    assert_eq!(again.features, loaded.features);
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut on_disk = tempfile::tempfile().unwrap();
    on_disk.write_all(bytes).unwrap();
    let mapped = stored::map(MappedFile::new(&on_disk).unwrap(), Verify::Header);
    for thresholds in [Thresholds::TUNED, Thresholds::SHRUNK] {
        thresholds.apply(|| {
            load_and_save(bytes);
            if let Ok(mapped) = &mapped {
                for table in &mapped.tables {
                    let _ = (read_everything(table), table.try_clone());
                }
                let _ = save(mapped);
            }
        });
    }
});
