import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { needProgram, scratchFolder } from './processes.js';

/** A new certificate for 127.0.0.1 and its key, as PEM, with the `files` that hold them. */
export function selfSigned() {
  const folder = scratchFolder();
  const files = { cert: join(folder, 'cert.pem'), key: join(folder, 'key.pem') };
  const request =
    'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test ' +
    '-addext subjectAltName=IP:127.0.0.1';
  const args = [...request.split(' '), '-keyout', files.key, '-out', files.cert];
  execFileSync(needProgram('openssl'), args, { stdio: 'pipe' });
  return { cert: readFileSync(files.cert, 'utf8'), key: readFileSync(files.key), files };
}
