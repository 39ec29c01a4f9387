//! CSV that is safe to open in a spreadsheet, and to print to a terminal.

use std::borrow::Cow;

/// Appends a row. A cell that a spreadsheet would take for a formula gets an apostrophe before it, and a control
/// character other than a tab or a line's end is written as its escape.
pub fn add_row<'a>(cells: impl IntoIterator<Item = &'a str>, out: &mut Vec<u8>) {
    let mut builder = csv::WriterBuilder::new();
    // Otherwise a spreadsheet that parts cells at a semicolon would find formulas within them.
    let mut writer = builder.quote_style(csv::QuoteStyle::Always).buffer_capacity(256).from_writer(out);
    writer.write_record(cells.into_iter().map(|cell| as_text(cell).into_owned())).expect("a Vec takes anything");
}

/// Whether [`add_row`] keeps every character of a cell.
pub fn is_printable(cell: &str) -> bool {
    !cell.contains(needs_escape)
}

/// A cell without the apostrophe that [`add_row`] has put before it.
pub fn without_apostrophe(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(cell)
}

fn is_formula(cell: &str) -> bool {
    cell.starts_with(['\t', '\r', '\n', '\''])
        || cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
}

fn as_text(cell: &str) -> Cow<'_, str> {
    let is_formula = is_formula(cell);
    if (!is_formula && is_printable(cell)) || is_negative_number(cell) {
        return cell.into();
    }
    let mut text = String::from(if is_formula { "'" } else { "" });
    cell.chars().for_each(|one| if needs_escape(one) { text.extend(one.escape_unicode()) } else { text.push(one) });
    text.into()
}

/// A reading below zero has to stay a number.
fn is_negative_number(cell: &str) -> bool {
    let digits = cell.strip_prefix('-').filter(|rest| rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'));
    digits.is_some_and(|digits| digits.parse::<f64>().is_ok())
}

fn needs_escape(character: char) -> bool {
    character.is_control() && !matches!(character, '\t' | '\r' | '\n')
}
