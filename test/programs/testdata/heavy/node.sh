# needs: node
export DYAD_NO_WAIT=package.json # which it seeks in every directory above a module
produce() { node -e '
const fs = require("fs");
fs.mkdirSync("d"); fs.writeFileSync("d/sync", "sync"); fs.writeFileSync("stat", "12345");
fs.promises.writeFile("promise", "promise"); fs.createWriteStream("stream").end("stream");
fs.copyFileSync("stat", "copy"); fs.writeFileSync("m.js", "exports.x = 7")'; }
consume() { node -e '
const fs = require("fs");
console.log(fs.statSync("stat").size, fs.readdirSync("."), require("./m.js").x, fs.existsSync("absent"));
for (const f of ["d/sync", "promise", "copy"]) console.log(fs.readFileSync(f, "utf8"));
fs.createReadStream("stream").pipe(process.stdout)'; }
