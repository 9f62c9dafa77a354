import type { Cleanup } from "../../../../common/cleanup.ts";
import { unlessErrno } from "../../../../common/errors.ts";
import type { StreamSummary } from "../../../../counting/recording.ts";
import { type Handle, readyDescriptors } from "../../../../sys/kernel/lttng.ts";
import { Stream } from "../tracer/stream.ts";
import type { PacketFile, TraceDirectory } from "./trace-directory.ts";

interface Copy {
  stream: Stream;
  file: PacketFile;
}

interface CpuCopy extends Copy {
  cpu: number;
  discarded: bigint;
}

/** Copies packets from the kernel's buffers to the files of a trace. */
export class Copier {
  private readonly metadata: Copy;
  private readonly cpus: CpuCopy[] = [];

  constructor(
    metadataChannel: Handle,
    private readonly channel: Handle,
    readonly directory: TraceDirectory,
    private readonly cleanup: Cleanup,
  ) {
    this.metadata = { stream: new Stream(metadataChannel, cleanup), file: directory.create("metadata") };
    this.openNewStreams();
  }

  get streams(): StreamSummary[] {
    const streams = this.cpus.map(({ cpu, file, discarded }) => ({ cpu, bytes: file.size, discarded }));
    return streams.sort((a, b) => a.cpu - b.cpu);
  }

  /** Copies packets until there are none, or for about that long. False if there were none. */
  copyFor(milliseconds: number): boolean {
    const deadline = performance.now() + milliseconds;
    if (!this.copyRound()) return false;
    while (performance.now() < deadline && this.copyRound());
    return true;
  }

  /** At most one packet for each CPU, so that a busy one starves no other. */
  private copyRound(): boolean {
    const streams = [this.metadata, ...this.cpus].map(({ stream }) => stream.fd);
    // Asking an empty buffer for a packet interrupts its CPU; poll(2) does not.
    const ready = readyDescriptors([this.channel.fd, ...streams]);
    if (ready.has(this.channel.fd)) this.openNewStreams();
    if (ready.has(this.metadata.stream.fd)) this.copyMetadata();
    return this.cpus.filter((copy) => ready.has(copy.stream.fd) && this.copyPacket(copy)).length > 0;
  }

  /** Events cannot be decoded without their metadata, so that is copied first. */
  copyMetadata(): void {
    const { stream, file } = this.metadata;
    const packets: Buffer[] = [];
    while (stream.takePacket((packet) => packets.push(Buffer.from(packet))));
    // In one piece, because a declaration can span packets.
    file.append(Buffer.concat(packets));
  }

  /** Copies all that is left, once the session has stopped. */
  copyRest(): void {
    this.openNewStreams();
    this.copyMetadata();
    for (const copy of this.cpus) {
      while (this.copyPacket(copy));
      // Events discarded since the last packet show only in a later one, for which there is room now.
      copy.stream.finishPacket();
      while (this.copyPacket(copy));
    }
  }

  private copyPacket(copy: CpuCopy): boolean {
    return copy.stream.takePacket((packet) => {
      copy.file.append(packet);
      copy.discarded = copy.stream.discarded;
    });
  }

  /** A CPU gets its buffer when it first comes online. */
  private openNewStreams(): void {
    for (let stream; (stream = unlessErrno(["ENOENT"], () => new Stream(this.channel, this.cleanup)));) {
      const { cpu } = stream;
      this.cpus.push({ stream, cpu, file: this.directory.create(`channel_${cpu}`), discarded: 0n });
    }
  }
}
