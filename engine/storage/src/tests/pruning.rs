use arrow::array::{Float64Array, StringArray, UInt32Array};
use fulmen_plan::CompareOp::{Eq, Gt, GtEq, Lt, NotEq, NullSafeEq};
use fulmen_plan::{CompareOp, ExprKind, Value};
use tempfile::tempdir;

use super::*;
use crate::format::Options;
use crate::parquet::RowGroupRef;
use crate::scan::Piece;
use crate::store::Store;

fn row_groups(scan: &Scan) -> Result<Vec<RowGroupRef>> {
    let group = |piece: &Piece| if let Piece::RowGroup(group) = piece { group.clone() } else { panic!() };
    Ok(FileScan::new(scan, &Settings::default(), &NoFunctions)?.pieces().iter().map(group).collect())
}

/// The row groups, of two rows each, that a scan with a filter on the one column reads.
fn kept(values: ArrayRef, filter: impl Fn(Expr) -> Expr) -> Vec<usize> {
    let folder = tempdir().unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(2)).build();
    write_with(&folder.path().join("f"), vec![("x", values)], properties);
    let mut scan = scan(&open(folder.path()).unwrap());
    scan.filters = vec![filter(scan.columns[0].column.expr())];
    row_groups(&scan).unwrap().iter().map(|group| group.index).collect()
}

fn compare(op: CompareOp, value: Value) -> impl Fn(Expr) -> Expr {
    move |column| Expr::compare(op, column.clone(), Expr::literal(value.clone(), column.data_type))
}

#[test]
fn integers_and_nulls() {
    let values = || Arc::new(Int32Array::from(vec![Some(1), Some(3), Some(5), Some(5), None, None, Some(7), None]));
    assert_eq!(kept(values(), compare(Eq, Value::Integer(2))), [0]);
    assert_eq!(kept(values(), compare(Gt, Value::Integer(5))), [3]);
    assert_eq!(kept(values(), compare(NotEq, Value::Integer(5))), [0, 3]);
    assert_eq!(kept(values(), |x| compare(Lt, Value::Integer(5))(x).negated()), [1, 3]);
    assert_eq!(kept(values(), |x| compare(NullSafeEq, Value::Integer(5))(x).negated()), [0, 1, 2, 3]);
    assert_eq!(kept(values(), Expr::is_null), [2, 3]);
    assert_eq!(kept(values(), |x| Expr::or([x.clone().is_null(), compare(Lt, Value::Integer(2))(x)])), [0, 2, 3]);
}

#[test]
fn any_group_of_doubles_may_hold_nan() {
    let values = || Arc::new(Float64Array::from(vec![1.0, f64::NAN, -0.0, -0.0, 8.0, 9.0]));
    assert_eq!(kept(values(), compare(Gt, Value::float(100.0))), [0, 1, 2]);
    assert_eq!(kept(values(), compare(Eq, Value::float(f64::NAN))), [0, 1, 2]);
    assert_eq!(kept(values(), compare(NotEq, Value::float(1.0))), [0, 1, 2]);
    assert_eq!(kept(values(), compare(Eq, Value::float(0.0))), [1]);
    assert_eq!(kept(values(), compare(Lt, Value::float(2.0))), [0, 1]);
}

#[test]
fn strings_and_unsigned_integers_keep_their_order() {
    let strings = || Arc::new(StringArray::from(vec!["a", "é", "bc", "bd", "c", "d"]));
    assert_eq!(kept(strings(), compare(GtEq, Value::String("z".into()))), [0]);
    let like = |x: Expr| Expr::new(ExprKind::Like { input: x.into(), pattern: "b%x".into() }, DataType::Boolean, true);
    assert_eq!(kept(strings(), like), [0, 1]);
    assert_eq!(kept(Arc::new(UInt32Array::from(vec![3_000_000_000, u32::MAX])), compare(Gt, Value::Integer(7))), [0]);
}

#[test]
fn a_file_in_another_partition_is_not_opened() {
    let folder = tempdir().unwrap();
    write(&folder.path().join("p=1/f"), vec![("x", ints(&[1]))]);
    fs::create_dir(folder.path().join("p=2")).unwrap();
    fs::write(folder.path().join("p=2/f"), "not Parquet").unwrap();
    let mut scan = scan(&open(folder.path()).unwrap());
    assert!(row_groups(&scan).unwrap_err().message().contains("p=2/f"));
    scan.filters = vec![compare(Eq, Value::Integer(1))(scan.columns[1].column.expr())];
    assert_eq!(row_groups(&scan).unwrap().len(), 1);
}

#[test]
fn byte_ranges_share_out_the_row_groups() {
    let folder = tempdir().unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(1)).build();
    write_with(&folder.path().join("f"), vec![("x", ints(&[0, 1, 2]))], properties);
    let mut table = open(folder.path()).unwrap();
    let second =
        crate::parquet::footer(&Store::new(&Options::default()).input(&table.files[0]).unwrap(), &Options::default())
            .unwrap()
            .row_group_middle(1);
    table.files[0].range = Some(0..second);
    assert_eq!(read(&table).unwrap(), ["0"]);
    table.files[0].range = Some(second..u64::MAX);
    assert_eq!(read(&table).unwrap(), ["1", "2"]);
}
