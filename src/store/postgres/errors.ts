/** A fault that waiting will not mend, such as a wrong password. A gateway that meets one does not start. */
export class SetupError extends Error {}

/** The commit was sent, but PostgreSQL did not confirm it, so it may or may not last. */
export class UnconfirmedCommit extends Error {}

export const damaged = (finding: string) =>
  new SetupError(`the data is damaged (${finding}); restore a backup`);

export const tooSlow = () => new Error('this gateway cannot read the log as fast as the others write it');

/** PostgreSQL's SQLSTATE, or Node's code for a network error. */
export const codeOf = (error: unknown) => String((error as { code?: unknown }).code ?? '');

/** A refused login, a missing database, table, function or right, or a certificate that does not pass. */
const SETUP_CODES = /^(28...|3D000|42...)$|CERT|SIGNATURE|^ERR_(TLS|SSL|OSSL)/;
/** The driver gives these no code of their own, and neither does PgBouncer. */
const SETUP_MESSAGES = /SASL|does not support SSL|authentication failed|no such (database|user)/;

export const isSetupError = (error: Error) =>
  error instanceof SetupError || SETUP_CODES.test(codeOf(error)) || SETUP_MESSAGES.test(error.message);

export const isLockTimeout = (error: unknown) => codeOf(error) === '55P03';

export function explain(error: Error): string {
  if (isLockTimeout(error))
    return 'an earlier commit has not finished; it may be waiting for a synchronous standby';
  if (error.message.includes('client password must be'))
    return 'it asks for a password; give one in the URL or in PGPASSWORD';
  // Node gives no message when every address of a name refuses.
  return error.message || codeOf(error);
}
