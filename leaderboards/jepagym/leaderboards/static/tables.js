// Sorting by a heading, and filtering by name.
for (const header of document.querySelectorAll("table.sortable th")) {
  header.addEventListener("click", () => {
    const table = header.closest("table"), sign = header.ariaSort === "descending" ? 1 : -1;
    for (const other of table.querySelectorAll("th")) other.ariaSort = null;
    header.ariaSort = sign === 1 ? "ascending" : "descending";
    const rows = [...table.tBodies[0].rows].sort((first, second) => {
      const [a, b] = [first, second].map(row => row.cells[header.cellIndex]);
      const [x, y] = [a.dataset.value, b.dataset.value];
      if (x === undefined && y === undefined) return sign * a.textContent.localeCompare(b.textContent);
      return x === undefined ? 1 : y === undefined ? -1 : sign * (x - y);  // missing figures always come last
    });
    table.tBodies[0].append(...rows);
  });
}

for (const filter of document.querySelectorAll(".filtered input[type=search]")) {
  filter.addEventListener("input", () => {
    const wanted = filter.value.trim().toLowerCase();
    for (const row of filter.closest(".filtered").querySelectorAll("tbody tr")) {
      row.hidden = !row.querySelector(".name").textContent.toLowerCase().includes(wanted);
    }
  });
}
