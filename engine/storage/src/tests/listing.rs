use tempfile::{TempDir, tempdir};

use super::*;

/// Each file holds its position in `paths`.
fn tree(paths: &[&str]) -> TempDir {
    let folder = tempdir().unwrap();
    paths.iter().zip(0..).for_each(|(path, index)| write(&folder.path().join(path), vec![("n", ints(&[index]))]));
    folder
}

#[test]
fn a_directory_gives_its_own_visible_files_in_order() {
    let folder = tree(&["t/b", "t/a.parquet", "t/_SUCCESS", "t/.a.crc", "t/c._COPYING_", "t/sub/d", "t/_temporary/e"]);
    let path = folder.path().join("t");
    fs::write(path.join("0-empty"), "").unwrap();
    assert_eq!(read(&open(&path).unwrap()).unwrap(), ["1", "0"]);
    assert_eq!(read(&open_with(&path, &[("recursiveFileLookup", "true")], None).unwrap()).unwrap(), ["1", "0", "5"]);
    assert_eq!(read(&open_with(&path, &[("pathGlobFilter", "*.parquet")], None).unwrap()).unwrap(), ["1"]);
}

#[test]
fn globs_and_urls_resolve() {
    let folder = tree(&["t/a1", "t/b1", "t/c2", "u/a1", "t/x[1]"]);
    let rows = |pattern: &str| read(&open(Path::new(&pattern.replace('@', folder.path().to_str().unwrap())))?);
    assert_eq!(rows("@/*/a?").unwrap(), ["0", "3"]);
    assert_eq!(rows("@/t/{c,{a,z}}*").unwrap(), ["0", "2"]);
    assert_eq!(rows("@/t/[^a]1").unwrap(), ["1"]);
    assert_eq!(rows(r"@/t/x\[1\]").unwrap(), ["4"]);
    assert_eq!(rows("file://@/t/../u").unwrap(), ["3"]);
    assert_eq!(rows("file:@/u/").unwrap(), ["3"]);
    assert_eq!(condition(rows("@/v")), "PATH_NOT_FOUND");
    assert_eq!(condition(rows("@/t/z*")), "PATH_NOT_FOUND");
    assert_eq!(condition(rows("hdfs://host/t")), "UNSUPPORTED_FEATURE");
    fs::create_dir(folder.path().join("empty")).unwrap();
    assert_eq!(condition(rows("@/empty")), "UNABLE_TO_INFER_SCHEMA");
}

#[test]
fn directory_names_become_typed_columns() {
    let folder = tree(&[
        "t/i=1/l=1/d=2024-02-29/s=a%2Fb/f=1/m=1.5/f",
        "t/i=__HIVE_DEFAULT_PARTITION__/l=3000000000/d=2024-03-01/s=7/f=0.5/m=3000000000/f",
    ]);
    let table = open(&folder.path().join("t")).unwrap();
    assert_eq!(schema(&table), "struct<n:int,i:int,l:bigint,d:date,s:string,f:double,m:string>");
    let rows = ["0 1 1 DATE '2024-02-29' 'a/b' 1.0 '1.5'", "1 NULL 3000000000 DATE '2024-03-01' '7' 0.5 '3000000000'"];
    assert_eq!(read(&table).unwrap(), rows);
}

#[test]
fn a_binary_partition_value_stays_escaped() {
    let declared = vec![Field::new("n", DataType::Long, true), Field::new("p", DataType::Binary, true)];
    let folder = tree(&["p=a%2F/f"]);
    assert_eq!(read(&open_with(folder.path(), &[], Some(declared)).unwrap()).unwrap(), ["0 X'61253246'"]);
}

#[test]
fn only_directories_below_the_base_are_columns() {
    let folder = tree(&["t/a=01/b=2/f"]);
    let (base, inner) = (folder.path().join("t"), folder.path().join("t/a=01"));
    assert_eq!(schema(&open(&inner).unwrap()), "struct<n:int,b:int>");
    assert_eq!(read(&open_with(&inner, &[("basePath", base.to_str().unwrap())], None).unwrap()).unwrap(), ["0 1 2"]);
    let declared = |data_type| {
        open_with(&base, &[], Some(vec![Field::new("A", data_type, true), Field::new("n", DataType::Long, true)]))
    };
    assert_eq!(read(&declared(DataType::String).unwrap()).unwrap(), ["0 '01' 2"]);
    assert_eq!(condition(declared(DataType::Date)), "INVALID_PARTITION_VALUE");
}

#[test]
fn conflicting_layouts_are_refused() {
    assert_eq!(condition(open(tree(&["a=1/f", "b=1/f"]).path())), "CONFLICTING_PARTITION_COLUMN_NAMES");
    assert_eq!(condition(open(tree(&["x/a=1/f", "y/a=1/f"]).path())), "CONFLICTING_DIRECTORY_STRUCTURES");
}
