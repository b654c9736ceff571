import { type RawOp, transactRaw } from '../../../core/raw-keys/transaction.js';
import type { Revision } from '../../../store/contract.js';
import type { Calls } from './call.js';
import { EtcdError } from './errors.js';
import { Message } from './message.js';
import { readDelete, readPut, readQuery, readTxn } from './operations.js';
import { header, response } from './replies.js';

export const kvCalls: Calls = ({ context: { store } }) => {
  async function perform(op: RawOp, wantedRevision = 0) {
    const isTxn = op.op === 'txn';
    const result = await transactRaw(store, isTxn ? op : { op: 'txn', when: [], ops: [op], otherwise: [] });
    const { revision, results } = result;
    if (wantedRevision > 0) checkIsPresent(wantedRevision, revision);
    return response((!isTxn && results[0]) || result, header(revision), revision);
  }

  return [
    {
      paths: ['/kv/range'],
      config: { role: 'read' },
      handler(request) {
        const message = Message.only(request);
        return perform(readQuery(message), message.number('revision'));
      },
    },
    {
      paths: ['/kv/put'],
      config: { role: 'write' },
      handler: (request) => perform(readPut(Message.only(request))),
    },
    {
      paths: ['/kv/deleterange'],
      config: { role: 'write' },
      handler: (request) => perform(readDelete(Message.only(request))),
    },
    {
      paths: ['/kv/txn'],
      config: { role: 'write' },
      handler: (request) => perform(readTxn(Message.only(request))),
    },
  ];
};

/** The store keeps no past states, so to a reader every one of them is compacted. */
function checkIsPresent(wanted: Revision, present: Revision): void {
  if (wanted === present) return;
  const why = wanted > present ? 'is a future revision' : 'has been compacted';
  throw new EtcdError('outOfRange', `etcdserver: mvcc: required revision ${why}`);
}
