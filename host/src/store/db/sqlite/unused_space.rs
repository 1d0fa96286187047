//! Zeroes the unused space of each page on its way into the store's file.
//!
//! When SQLite moves rows between pages, it leaves copies in the space between a page's cell pointers and its cells.
//! `secure_delete` does not reach those, so they would outlast the row's erasure. Only `VACUUM` removes them, and that
//! holds up every writer for as long as the whole file takes. SQLite never reads that space, so it is cleared here.
//! The layout is that of <https://sqlite.org/fileformat2.html#b_tree_pages>.

use std::{
    collections::BTreeMap,
    ffi::{c_int, c_void},
    ops::Range,
    sync::Mutex,
};

use rusqlite::{
    Connection,
    ffi::{self, sqlite3_file, sqlite3_io_methods},
};

/// The first bytes of the pages that hold rows or keys.
const INDEX_INTERIOR: u8 = 2;
const INDEX_LEAF: u8 = 10;
const TABLE_LEAF: u8 = 13;

/// An overflow page starts with the next one's number. At twice this many pages, that could be taken for such a byte.
const MOST_PAGES: i64 = 1 << 24;

type Write = unsafe extern "C" fn(*mut sqlite3_file, *const c_void, c_int, i64) -> c_int;
type Size = unsafe extern "C" fn(*mut sqlite3_file, *mut i64) -> c_int;

/// A file's methods with [`write`] among them, followed by those of the system that it calls.
#[repr(C)]
struct Methods {
    all: sqlite3_io_methods,
    system_write: Write,
    system_size: Size,
}

/// Holds for every later checkpoint of this connection. A store in memory has no file, and is left as it is.
pub(super) fn clear_on_write(connection: &Connection) {
    // One for each kind of file system, by the address of SQLite's own table.
    static MADE: Mutex<BTreeMap<usize, &'static Methods>> = Mutex::new(BTreeMap::new());

    let mut file: *mut sqlite3_file = std::ptr::null_mut();
    // SAFETY: The connection is open and no other thread uses it. This opcode writes one pointer, to a file that lives
    // as long as the connection.
    let file = unsafe {
        let answer = (&raw mut file).cast();
        ffi::sqlite3_file_control(connection.handle(), c"main".as_ptr(), ffi::SQLITE_FCNTL_FILE_POINTER, answer);
        file.as_mut()
    };
    let Some(file) = file else { return };
    // SAFETY: It is null, or one of SQLite's static tables.
    let Some(system) = (unsafe { file.pMethods.as_ref() }) else { return };
    let (Some(system_write), Some(system_size)) = (system.xWrite, system.xFileSize) else { return };
    let methods = *crate::lock(&MADE).entry(file.pMethods.addr()).or_insert_with(|| {
        let all = sqlite3_io_methods { xWrite: Some(write), ..*system };
        Box::leak(Box::new(Methods { all, system_write, system_size }))
    });
    file.pMethods = std::ptr::from_ref(methods).cast();
}

unsafe extern "C" fn write(file: *mut sqlite3_file, bytes: *const c_void, length: c_int, offset: i64) -> c_int {
    // SAFETY: Only a file whose methods are the start of a leaked `Methods` has this function. SQLite gives `length`
    // readable bytes, and the system's methods get the same file, and as many bytes.
    unsafe {
        let methods = &*(*file).pMethods.cast::<Methods>();
        let page = std::slice::from_raw_parts(bytes.cast::<u8>(), length as usize);
        let mut size = 0;
        if let Some(unused) = unused_space(page)
            && page[unused.clone()].iter().any(|&byte| byte != 0)
            && (methods.system_size)(file, &mut size) == ffi::SQLITE_OK
            && size < MOST_PAGES * i64::from(length)
        {
            let mut cleared = page.to_vec();
            cleared[unused].fill(0);
            return (methods.system_write)(file, cleared.as_ptr().cast(), length, offset);
        }
        (methods.system_write)(file, bytes, length, offset)
    }
}

/// `None` for a page that holds neither rows nor keys.
fn unused_space(page: &[u8]) -> Option<Range<usize>> {
    let header = page.first_chunk::<8>()?;
    let cells = usize::from(u16::from_be_bytes([header[3], header[4]]));
    let header_length = match header[0] {
        INDEX_LEAF | TABLE_LEAF => 8,
        // A pointer map can start with this byte too, but then has zeros where the cells are counted.
        INDEX_INTERIOR if cells > 0 => 12,
        _ => return None,
    };
    let start = header_length + 2 * cells;
    let end = match u16::from_be_bytes([header[5], header[6]]) {
        0 => 65_536,
        end => usize::from(end),
    };
    (start <= end && end <= page.len()).then_some(start..end)
}

/// For `crate::fuzz`: what is cleared lies within the page, and leaves its header and its cell pointers as they are.
#[cfg(any(test, fuzzing))]
pub(crate) fn check_page(page: &[u8]) {
    let Some(unused) = unused_space(page) else { return };
    let mut cleared = page.to_vec();
    cleared[unused.clone()].fill(0);
    let cells = usize::from(u16::from_be_bytes([page[3], page[4]]));
    assert_eq!(cleared[..8 + 2 * cells], page[..8 + 2 * cells]);
    assert_eq!(unused_space(&cleared), Some(unused));
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Erases rows in an order that moves their neighbours about, and counts those that the file still holds.
    fn remains(clears: bool) -> usize {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("rows.db");
        let connection = Connection::open(&path).unwrap();
        if clears {
            clear_on_write(&connection);
        }
        let setup = "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; PRAGMA secure_delete = ON;
                     CREATE TABLE rows (id INTEGER PRIMARY KEY, key TEXT UNIQUE, body TEXT); BEGIN";
        connection.execute_batch(setup).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut rows = Vec::new();
        for id in 0..4000 {
            let mark = format!("<{id:05}>");
            // Some overflow their page.
            let body = mark.repeat(if id % 50 == 0 { 2000 } else { random.usize(10..100) });
            connection.execute("INSERT INTO rows VALUES (?, ?, ?)", (id, mark.repeat(5), &body)).unwrap();
            rows.push((id, body));
        }
        random.shuffle(&mut rows);
        let erased = rows.split_off(1000);
        for (id, _) in &erased {
            connection.execute("DELETE FROM rows WHERE id = ?", [id]).unwrap();
        }
        connection.execute_batch("COMMIT; PRAGMA incremental_vacuum(50)").unwrap();
        connection.close().unwrap();

        let reopened = Connection::open(&path).unwrap();
        assert_eq!(reopened.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(), "ok");
        for (id, body) in rows {
            let read = reopened.query_row("SELECT body FROM rows WHERE id = ?", [id], |row| row.get::<_, String>(0));
            assert_eq!(read.unwrap(), body);
        }
        drop(reopened);
        let file = std::fs::read(path).unwrap();
        let marks: BTreeSet<&[u8]> = file.windows(7).filter(|bytes| bytes[0] == b'<' && bytes[6] == b'>').collect();
        erased.iter().filter(|(_, body)| marks.contains(&body.as_bytes()[..7])).count()
    }

    #[test]
    fn no_copy_of_an_erased_row_stays_and_the_rest_is_whole() {
        assert_ne!(remains(false), 0, "SQLite no longer leaves copies here, so this test shows nothing");
        assert_eq!(remains(true), 0);
    }

    #[test]
    fn other_pages_have_no_unused_space() {
        let page = |start: &[u8]| [start, &[7; 4096][start.len()..]].concat();
        // An overflow page, and pointer maps that start with a free page and with a page of a tree.
        for start in [[0, 0, 0, 9, 1, 1, 1, 1], [2, 0, 0, 0, 0, 5, 0, 0], [5, 0, 0, 0, 9, 5, 0, 0]] {
            assert_eq!(unused_space(&page(&start)), None);
        }
        assert_eq!(unused_space(&page(&[TABLE_LEAF, 0, 0, 0, 2, 15, 0, 0])), Some(12..3840));
    }
}
