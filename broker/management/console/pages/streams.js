// Clients of the stream protocol.

import { publisherColumns, READER_COLUMNS, streamClientKey } from "../parts/streams.js";
import {
  inChosenVhost,
  listCard,
  pagedTable,
  search,
  vhostFilter,
  watchPage,
  watchVhostNames,
} from "../parts/table.js";
import { heading, tabs } from "../parts/widgets.js";

const READERS = {
  place: "stream-clients",
  label: "Readers",
  target: "stream/consumers",
  columns: READER_COLUMNS,
  none: "Nothing reads over the stream protocol. Those who read a stream over another are under Consumers.",
};
const PUBLISHERS = {
  place: "stream-clients/publishers",
  label: "Publishers",
  target: "stream/publishers",
  columns: publisherColumns({ withStream: true }),
  none: "Nothing publishes over the stream protocol.",
};

export function streamClientsPage(tab) {
  const { place, target, columns, none } = tab === "publishers" ? PUBLISHERS : READERS;
  return [
    heading("Stream clients"),
    tabs(
      [READERS, PUBLISHERS].map((each) => [each.place, each.label]),
      place,
    ),
    listCard(
      [search("Search by stream, name or client", "search"), vhostFilter(watchVhostNames())],
      pagedTable(watchPage(inChosenVhost(target)), columns, { key: streamClientKey, none }),
    ),
  ];
}
