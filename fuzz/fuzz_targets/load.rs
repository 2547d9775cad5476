//! Any bytes, loaded and mapped unverified, then read in every way.
#![no_main]

use std::io::{Cursor, Write};

use ndtable_tables::{Keys, Kind, Table, file};
use ndtable_tensors::{MappedFile, Result};

fn read_everything(table: &Table) -> Result<()> {
    let (len, [keys, _]) = table.export(0..usize::MAX)?;
    let keys = Keys::new(len, keys.view());
    table.lookup_ids(keys, -1, &mut vec![0; len])?;
    if table.kind() == Kind::Index {
        table.keys_at(&table.ids()?)?;
    } else if table.value_spec().dtype().is_string() {
        table.lookup_strings(keys, None, &mut [])?;
    } else {
        table.lookup_numbers(
            keys,
            None,
            &mut vec![0; len * table.value_spec().width()],
            &mut [],
        )?;
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(loaded) = file::load(bytes, false) {
        read_everything(&loaded.table).expect("a table that was built can be read");
        let mut saved = Cursor::new(Vec::new());
        file::save(&loaded.table, None, &mut saved).expect("and saved");
        file::load(saved.get_ref(), true).expect("and loaded again");
    }
    let mut on_disk = tempfile::tempfile().unwrap();
    on_disk.write_all(bytes).unwrap();
    if let Ok(mapped) = file::map(MappedFile::new(&on_disk).unwrap(), false) {
        let _ = read_everything(&mapped.table);
    }
});
