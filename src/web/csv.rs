//! Shows any JSON answer as a table. Each element of the innermost lists is a row. A row repeats the members of the
//! objects around it, so that a figure keeps its `state` and `complete`.

use std::rc::Rc;

use indexmap::{IndexMap, IndexSet};
use serde_json::value::RawValue;

use super::cells::Flavour;

/// Without this mark, Excel reads a file in the system's code page.
const BYTE_ORDER_MARK: &str = "\u{feff}";
/// Starts the column names of the answer's top-level members. The header shows the prefix only if another column has
/// the same name.
const TOP_LEVEL_PREFIX: &str = "answer.";

struct Cell {
    column: String,
    text: String,
}

/// All the rows that repeat a cell share it.
type Row = Vec<Rc<Cell>>;

/// A member that is a list of objects, or an empty list.
struct List<'a> {
    name: String,
    elements: Vec<&'a RawValue>,
}

/// An object's members. The members of nested objects are among them, under dotted names.
#[derive(Default)]
struct Members<'a> {
    cells: Vec<Cell>,
    lists: Vec<List<'a>>,
}

pub fn of_json(json: &[u8], flavour: Flavour) -> Option<Vec<u8>> {
    let answer: &RawValue = serde_json::from_slice(json).ok()?;
    let mut rows: Vec<Row> = Vec::new();
    add_rows(&[answer], None, &[], flavour, &mut rows)?;

    let mut columns: IndexSet<&str> = rows.iter().flatten().map(|cell| cell.column.as_str()).collect();
    // Where an object is null in some rows, the columns of its members are enough.
    let objects: IndexSet<&str> = columns.iter().filter_map(|column| Some(column.rsplit_once('.')?.0)).collect();
    columns.retain(|column| !objects.contains(column) || rows.iter().any(|row| !text_in(row, column).is_empty()));
    // The top-level members come last.
    columns.sort_by_key(|column| column.starts_with(TOP_LEVEL_PREFIX));

    let mut table = csv::WriterBuilder::new().terminator(csv::Terminator::CRLF).from_writer(Vec::from(BYTE_ORDER_MARK));
    table.write_record(columns.iter().map(|column| title(column, &columns))).ok()?;
    for row in &rows {
        table.write_record(columns.iter().map(|column| text_in(row, column))).ok()?;
    }
    table.into_inner().ok()
}

fn title<'a>(column: &'a str, columns: &IndexSet<&str>) -> &'a str {
    match column.strip_prefix(TOP_LEVEL_PREFIX) {
        Some(bare) if !columns.contains(bare) => bare,
        _ => column,
    }
}

fn text_in<'a>(row: &'a [Rc<Cell>], column: &str) -> &'a str {
    row.iter().find(|cell| cell.column == column).map_or("", |cell| cell.text.as_str())
}

/// Adds the rows of `objects`, which are the elements of the list `list_name`, or else the whole answer. Each row
/// starts with `outer_cells`.
fn add_rows(
    objects: &[&RawValue],
    list_name: Option<&str>,
    outer_cells: &[Rc<Cell>],
    flavour: Flavour,
    rows: &mut Vec<Row>,
) -> Option<()> {
    let mut flattened = Vec::with_capacity(objects.len());
    for object in objects {
        let mut members = Members::default();
        members.add(object, "", flavour)?;
        flattened.push(members);
    }

    let has_inner_rows = flattened.iter().flat_map(|members| &members.lists).any(|list| !list.elements.is_empty());
    let prefix = match list_name {
        None => TOP_LEVEL_PREFIX.to_owned(),
        Some(name) if has_inner_rows => format!("{name}."),
        Some(_) => String::new(),
    };

    for Members { cells, lists } in flattened {
        let mut row: Row = Vec::with_capacity(outer_cells.len() + cells.len());
        row.extend_from_slice(outer_cells);
        for Cell { column, text } in cells {
            row.push(Rc::new(Cell { column: prefix.clone() + &column, text }));
        }

        let rows_before = rows.len();
        for list in &lists {
            add_rows(&list.elements, Some(list.name.as_str()), &row, flavour, rows)?;
        }
        // An object without inner rows is a row itself.
        if rows.len() == rows_before {
            rows.push(row);
        }
    }
    Some(())
}

impl<'a> Members<'a> {
    /// Returns `None` if `object` is not an object.
    fn add(&mut self, object: &'a RawValue, prefix: &str, flavour: Flavour) -> Option<()> {
        for (name, value) in serde_json::from_str::<IndexMap<&str, &RawValue>>(object.get()).ok()? {
            let name = format!("{prefix}{name}");
            let json = value.get();
            match json.as_bytes() {
                [b'{', ..] => self.add(value, &format!("{name}."), flavour)?,
                [b'[', b'{' | b']', ..] => self.lists.push(List { name, elements: serde_json::from_str(json).ok()? }),
                [b'"', ..] => {
                    let text: String = serde_json::from_str(json).ok()?;
                    self.cells.push(Cell { column: name, text: flavour.cell_of_text(&text) });
                }
                b"null" => self.cells.push(Cell { column: name, text: String::new() }),
                [b'[', ..] => self.cells.push(Cell { column: name, text: flavour.escape_formulas(json) }),
                _ => self.cells.push(Cell { column: name, text: flavour.cell_of_number(json) }),
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::Flavour;

    fn table(json: &str) -> String {
        String::from_utf8(super::of_json(json.as_bytes(), Flavour::Csv).unwrap())
            .unwrap()
            .strip_prefix('\u{feff}')
            .unwrap()
            .replace("\r\n", "|")
    }

    #[test]
    fn rows_keep_their_heading_their_digits_and_their_text() {
        let board = r#"{"state":"ok","total":2,"items":[{"item":"=1+1","total":-9007199254740993.10,"was":{"rank":null}},{"item":"등산, \"a\"","total":1}]}"#;
        assert_eq!(
            table(board),
            r#"item,total,was.rank,state,answer.total|'=1+1,-9007199254740993.10,,ok,2|"등산, ""a""",1,,ok,2|"#
        );
        assert_eq!(table(r#"{"state":"unavailable","items":[]}"#), "state|unavailable|");
        assert_eq!(table(r#"{"all":[{"a":"x;=1\n-2","b":[]},{"a":"y","b":[1]}]}"#), "a,b|\"x;'=1\n'-2\",|y,[1]|");
        assert_eq!(table(r#"{"items":[{"n":1,"details":null},{"n":2,"details":{"a":3}}]}"#), "n,details.a|1,|2,3|");
        let form =
            r#"{"results":[{"name":"A","buckets":[{"key":" @x"}]}],"questions":[{"key":"q","buckets":[{"key":"y"}]}]}"#;
        assert_eq!(table(form), "results.name,key,questions.key|A,' @x,|,y,q|");
    }
}
