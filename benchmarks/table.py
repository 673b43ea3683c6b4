"""`modelgate run` on a table in each format, against the same requests as a manifest: rate, CPU and memory.

python -m benchmarks.table --rows 1000000
"""

import argparse
import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from benchmarks.support import processes
from benchmarks.support.manifests import TEXT

FORMATS = ("csv", "jsonl", "parquet", "xlsx")
HEADER = ("zip", "stars", "text")
MAX_TOKENS = 200


def rows_of(count):
    rng, words = random.Random(0), TEXT.split(" ")
    for number in range(count):
        yield f"{number % 100_000:05}", number % 5, f"{number}: {' '.join(rng.choices(words, k=30))}"


def write_manifest(path, count):
    with path.open("w") as file:
        for number, (_, _, text) in enumerate(rows_of(count), 2):
            messages = [{"role": "user", "content": f"Classify: {text}"}]
            request = {"messages": messages, "max_completion_tokens": MAX_TOKENS}
            print(json.dumps({"custom_id": f"row-{number}", "request": request}), file=file)


def write_csv(path, count):
    with path.open("w", newline="") as file:
        csv.writer(file).writerow(HEADER)
        csv.writer(file).writerows(rows_of(count))


def write_jsonl(path, count):
    with path.open("w") as file:
        file.writelines(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in rows_of(count))


def write_parquet(path, count):
    """As one row group, which is the hardest to read in little memory."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    pq.write_table(pa.table(list(zip(*rows_of(count), strict=True)), HEADER), path, row_group_size=count)


def write_xlsx(path, count):
    """With its text in shared strings, as Excel saves it."""
    from modelgate.sheets.xlsx_out import NEW_WORKBOOK, SHEET_PATH

    parts = dict(NEW_WORKBOOK)
    kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/sharedStrings"
    relations = "xl/_rels/workbook.xml.rels"
    parts[relations] = parts[relations].replace("</", f'<Relationship Id="s" Type="{kind}" Target="strings.xml"/></')
    with ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
        with archive.open("xl/strings.xml", "w") as strings:
            strings.write(b"<sst><si><t>zip</t></si><si><t>text</t></si>")
            strings.writelines(f"<si><t>{row[0]}</t></si><si><t>{row[2]}</t></si>".encode() for row in rows_of(count))
            strings.write(b"</sst>")
        with archive.open(SHEET_PATH, "w") as sheet:
            sheet.write(b"<worksheet><sheetData>")
            for n in range(1, count + 2):
                cells = f'<c r="A{n}" t="s"><v>{2 * n - 2}</v></c><c r="B{n}"><v>{n % 5}</v></c>'
                cells += f'<c r="C{n}" t="s"><v>{2 * n - 1}</v></c>'
                sheet.write(f'<row r="{n}" spans="1:3">{cells}</row>'.encode())
            sheet.write(b"</sheetData></worksheet>")


WRITERS = {
    "manifest": write_manifest,
    "csv": write_csv,
    "jsonl": write_jsonl,
    "parquet": write_parquet,
    "xlsx": write_xlsx,
}


def measure(folder, form, count, storage):
    """The run's seconds, the CPU seconds of the command and the gateway together, and the command's peak MiB."""
    path = folder / f"in.{form}"
    # In a process of its own: a command starts out with its parent's peak memory.
    writer = get_context("spawn").Process(target=WRITERS[form], args=(path, count))
    writer.start()
    writer.join()
    command = [sys.executable, "-m", "modelgate", "run", str(path), "--model", "gpt-4o-mini", "--yes", "--json"]
    if form != "manifest":
        command += ["--prompt", "Classify: {{ text }}", "--max-tokens", str(MAX_TOKENS)]
    with (
        processes.sandbox_server(folder) as sandbox,
        processes.gateway_server(folder, processes.provider_variables(sandbox)) as gateway,
        (folder / "said").open("w+") as said,
    ):
        key = processes.new_tenant(gateway)
        processes.call(f"{gateway.url}/v1/admin/tenants/bench", processes.ADMIN_TOKEN, "PATCH", {"storage": storage})
        environment = {**os.environ, "MODELGATE_URL": gateway.url, "MODELGATE_API_KEY": key}
        started, gateway_before = time.perf_counter(), gateway.cpu_seconds()
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=said) as run:
            bill = run.stdout.read()
            _, status, used = os.wait4(run.pid, 0)
        seconds = time.perf_counter() - started
        assert status == 0, (folder / "said").read_text()
        assert json.loads(bill)["bill"]["counts"]["completed"] == count
        return seconds, used.ru_utime + used.ru_stime + gateway.cpu_seconds() - gateway_before, used.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000])
    parser.add_argument("--formats", choices=FORMATS, nargs="+", default=FORMATS)
    parser.add_argument("--storage", choices=("full", "metadata"), default="full")
    options = parser.parse_args()
    for count in options.rows:
        print(f"{count:,} rows")
        for form in "manifest", *options.formats:
            with tempfile.TemporaryDirectory(prefix="modelgate-benchmark-") as folder:
                seconds, cpu, peak = measure(Path(folder), form, count, options.storage)
            if form == "manifest":
                base_seconds, base_cpu = seconds, cpu
            print(
                f"  {form:8} {count / seconds:7,.0f} rows/s ({base_seconds / seconds:.2f} of the manifest's), "
                f"{cpu / count * 1e6:.0f} µs of CPU a row ({cpu / base_cpu:.2f} times), command's peak {peak:.0f} MiB",
                flush=True,
            )


if __name__ == "__main__":
    main()
