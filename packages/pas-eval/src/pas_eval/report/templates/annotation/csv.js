// Formats annotations.csv.

// Equivalent to `escape_csv_formula`. Python's `str.lstrip` also removes U+001C to U+001F.
const FORMULA_PATTERN = /^[\p{White_Space}\x1c-\x1f]*[=+\-@]/u;

function formatCell(value) {
  const text = FORMULA_PATTERN.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function formatCsv(annotations) {
  const rows = annotations.map(({ id, parent, label }) => [id, parent, label].map(formatCell));
  return `\ufeffid,parent,class\n${rows.map((row) => `${row.join(",")}\n`).join("")}`;
}
