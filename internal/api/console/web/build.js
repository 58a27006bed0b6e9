// Builds ../assets, which the binary embeds. The same sources and lock file give the same bytes.

import {copyFileSync, readdirSync, readFileSync, rmSync, writeFileSync} from 'node:fs';
import {build} from 'esbuild';

const out = '../assets';

rmSync(out, {recursive: true, force: true});
const {metafile} = await build({
  entryPoints: {console: 'src/main.tsx'},
  outdir: out,
  bundle: true,
  minify: true,
  lineLimit: 500,
  format: 'esm',
  target: ['chrome123', 'firefox124', 'safari17.5'],
  legalComments: 'none',
  banner: {js: '// Generated from ../web. The licences of its libraries are in licenses.txt.'},
  metafile: true,
});
for (const name of ['index.html', 'icon.svg']) copyFileSync(`src/${name}`, `${out}/${name}`);

const folders = new Set(Object.keys(metafile.inputs).flatMap(path => path.match(/^.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []));
const notices = [...folders].sort().map(folder => {
  const {name, version} = JSON.parse(readFileSync(`${folder}/package.json`, 'utf8'));
  const file = readdirSync(folder).find(entry => /^licen[cs]e/i.test(entry));
  if (!file) throw new Error(`${name} has no licence file`);
  return `${name} ${version}\n\n${readFileSync(`${folder}/${file}`, 'utf8').trim()}\n`;
});
writeFileSync(`${out}/licenses.txt`, notices.join(`\n${'-'.repeat(80)}\n\n`));
